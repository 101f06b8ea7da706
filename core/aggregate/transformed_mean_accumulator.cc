// A transform of one update turns the update x into a * x + b * g, where g is the global model and
// a + b = 1. So the weighted sum of the transformed updates is the sum of w * a * x, plus g times
// the sum of w * b. Each x is added when it arrives, and g is added once, at the end.

#include <algorithm>
#include <array>
#include <optional>
#include <utility>

#include "core/aggregate/accumulator.h"
#include "core/aggregate/model_sum.h"
#include "core/aggregate/seed.h"
#include "core/aggregate/sketch.h"
#include "core/aggregate/statistics.h"

namespace fedagg {
namespace {

// Every weight is multiplied by this, so that the sum of a float64 model's largest values does not
// overflow. It is a power of two, so it changes no digit of the mean.
constexpr double kWeightScale = 0x1p-80;

// The ranges of a model, by how this accumulator treats them. Opaque ranges are in neither list.
struct RangesByRole {
  explicit RangesByRole(std::span<const ModelRange> ranges) {
    for (const ModelRange& range : ranges) {
      const Segment& segment = range.segment;
      if (range.IsTrained()) {
        trained.push_back(range);
        trained_columns += segment.columns;
      } else if (range.IsStatistic()) {
        statistics.push_back(range);
        statistic_bytes += segment.columns * SizeOf(segment.dtype);
      }
    }
  }

  std::vector<ModelRange> trained;
  std::vector<ModelRange> statistics;  // Buffers and integers.
  size_t trained_columns = 0;
  size_t statistic_bytes = 0;
};

Bytes RowOf(const Rows& rows, size_t row) {
  return {rows.data[row], rows.columns * SizeOf(rows.dtype)};
}

class TransformedMeanAccumulator final : public Accumulator {
 public:
  TransformedMeanAccumulator(const Pipeline& pipeline, Backend& backend, RangesByRole ranges,
                             ModelSum sum)
      : pipeline_(pipeline),
        backend_(backend),
        ranges_(std::move(ranges)),
        sum_(std::move(sum)),
        sketcher_(ranges_.trained_columns, SeededOrUnpredictable(pipeline.seed).Fork("sketch")) {}

  Status Add(const std::string& client, double weight, SealedModel update,
             const SealedModel& global, const RoundContext& round) override {
    if (!global_) global_ = FEDAGG_TRY(CopyToDevices(global));
    // The back end reads the update twice, so the update is copied to the GPU. The host makes the
    // sketch during that copy.
    const MirroredModel mirrored = FEDAGG_TRY(CopyToDevices(update));
    Retained retained;
    retained.statistics = FEDAGG_TRY(CopyStatistics(*update));
    retained.sketch = FEDAGG_TRY(SketchOfStep(*update, *global));

    weight = pipeline_.Capped(weight) * kWeightScale;
    total_weight_ += weight;
    for (const auto [row, share] : FEDAGG_TRY(Transformed(client, *update, *global, round))) {
      (row == 0 ? retained.weight : global_weight_) += weight * share;
    }
    const Model addressable = FEDAGG_TRY(update->View());
    FEDAGG_TRY(sum_.Add(addressable, retained.weight));

    const bool is_new = retained_.try_emplace(client, std::move(retained)).second;
    FEDAGG_CHECK(is_new);
    return {};
  }

  Result<ClientScores> Write(std::span<const Block> blocks,
                             const RoundContext& /*round*/) override {
    FEDAGG_TRY(pipeline_.CheckCount(retained_.size()));
    FEDAGG_TRY(WriteStatistics(blocks));
    if (ranges_.trained.empty()) return ClientScores{};
    if (total_weight_ == 0) return NoWeight();
    FEDAGG_TRY(sum_.Add(**global_, global_weight_));
    FEDAGG_TRY(sum_.ReadMean(total_weight_, TrainedBlocks(blocks)));
    return EstimateScores();
  }

  void Reset() override {
    sum_.Reset();
    retained_.clear();
    global_.reset();
    total_weight_ = global_weight_ = 0;
  }

 private:
  // What is kept of an update until the round ends.
  struct Retained {
    std::vector<std::byte> statistics;  // The values of `ranges_.statistics`, without gaps.
    Sketch sketch;                      // Of x - g, before any transform.
    double weight = 0;                  // The update's factor in `sum_`.
  };

  Result<MirroredModel> CopyToDevices(SealedModel model) const {
    MirroredModel mirrored =
        FEDAGG_TRY(MirroredModel::Make(backend_, ranges_.trained, std::move(model)));
    FEDAGG_TRY(mirrored.Upload());
    return mirrored;
  }

  // This and SketchOfStep read through the back end, because the update may be spilled.
  Result<std::vector<std::byte>> CopyStatistics(const Model& update) const {
    std::vector<std::byte> copy;
    copy.reserve(ranges_.statistic_bytes);
    for (const auto& [segment, buffer] : ranges_.statistics) {
      const std::array rows = {update.data(segment)};
      FEDAGG_TRY(backend_.ReadOnHost({segment.dtype, rows, segment.columns},
                                     [&](const Rows& part, size_t /*offset*/) {
                                       const Bytes values = RowOf(part, 0);
                                       copy.insert(copy.end(), values.begin(), values.end());
                                     }));
    }
    return copy;
  }

  Result<Sketch> SketchOfStep(const Model& update, const Model& global) const {
    Sketch sketch = sketcher_.Zero();
    size_t column = 0;
    for (const auto& [segment, buffer] : ranges_.trained) {
      const std::array rows = {update.data(segment), global.data(segment)};
      FEDAGG_TRY(backend_.ReadOnHost(
          {segment.dtype, rows, segment.columns}, [&](const Rows& part, size_t /*offset*/) {
            sketcher_.Add(part.dtype, RowOf(part, 0), RowOf(part, 1), column, sketch);
            column += part.columns;
          }));
    }
    return sketch;
  }

  // Runs the transforms on one update. In the result, row 0 is the update and row 1 is `global`.
  Result<Mix> Transformed(const std::string& client, const Model& update, const Model& global,
                          const RoundContext& round) const {
    if (ranges_.trained.empty()) return Mix{};
    Batch batch{.weights = {1}, .names = {client}};
    std::vector<const std::byte*> rows(ranges_.trained.size());
    for (size_t i = 0; i < rows.size(); ++i) {
      const Segment& segment = ranges_.trained[i].segment;
      rows[i] = update.data(segment);
      batch.blocks.push_back(
          {{segment.dtype, {&rows[i], 1}, segment.columns}, nullptr, global.data(segment)});
    }
    Updates updates(backend_, batch);
    FEDAGG_TRY(ApplyTransforms(pipeline_, round, updates));
    return updates.vectors().front();
  }

  Status WriteStatistics(std::span<const Block> blocks) const {
    std::vector<Block> with_rows(blocks.begin(), blocks.end());
    std::vector<std::vector<const std::byte*>> rows(blocks.size());
    for (size_t i = 0, offset = 0; i < blocks.size(); ++i) {
      if (!blocks[i].IsStatistic()) continue;
      for (const auto& [client, update] : retained_) rows[i].push_back(&update.statistics[offset]);
      with_rows[i].rows.data = rows[i];
      offset += blocks[i].rows.columns * SizeOf(blocks[i].rows.dtype);
    }
    return AggregateStatistics(backend_, with_rows, Statistic::kMedian,
                               std::vector<double>(retained_.size(), 1));
  }

  // A score is the squared distance of an update from the aggregate. The aggregate's sketch follows
  // from the other sketches, so no model is read here.
  ClientScores EstimateScores() const {
    Sketch aggregate = sketcher_.Zero();
    for (const auto& [client, update] : retained_) {
      if (update.weight != 0) aggregate += update.sketch * update.weight;  // 0 * Inf would be NaN.
    }
    aggregate /= total_weight_;
    ClientScores named;
    for (const auto& [client, update] : retained_) {
      named.scores[client] = Sketcher::SquaredDistance(update.sketch, aggregate);
    }
    return named;
  }

  const Pipeline& pipeline_;
  Backend& backend_;
  RangesByRole ranges_;
  ModelSum sum_;  // Of the trained ranges only.
  Sketcher sketcher_;

  // The other members belong to the current round.
  std::map<std::string, Retained> retained_;
  std::optional<MirroredModel> global_;
  double total_weight_ = 0;
  double global_weight_ = 0;
};

}  // namespace

Result<std::unique_ptr<Accumulator>> MakeTransformedMeanAccumulator(
    const Pipeline& pipeline, Backend& backend, std::span<const ModelRange> ranges) {
  RangesByRole by_role(ranges);
  ModelSum sum = FEDAGG_TRY(ModelSum::Make(backend, by_role.trained));
  return std::make_unique<TransformedMeanAccumulator>(pipeline, backend, std::move(by_role),
                                                      std::move(sum));
}

size_t BytesKeptByTransformedMean(std::span<const ModelRange> ranges) {
  const RangesByRole by_role(ranges);
  return by_role.statistic_bytes +
         std::min(by_role.trained_columns, Sketcher::kMaxSize) * sizeof(double);
}

}  // namespace fedagg

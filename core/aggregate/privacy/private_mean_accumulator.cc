// A clipped step is a * (x - g), where x is the update and g is the global model. So each a * x is
// added to the sum when it arrives, and g is subtracted once, at the end.

#include <cmath>
#include <optional>
#include <utility>

#include "core/aggregate/accumulator.h"

namespace fedagg {
namespace {

class PrivateMeanAccumulator final : public Accumulator {
 public:
  PrivateMeanAccumulator(Backend& backend, std::vector<ModelRange> trained,
                         std::unique_ptr<RunningSum> sum)
      : backend_(backend), trained_(std::move(trained)), sum_(std::move(sum)) {}

  Status Add(const std::string& /*client*/, double /*weight*/, SealedModel update,
             const SealedModel& global, const RoundContext& round) override {
    // The back end reads the update twice, so the update is copied to the GPU.
    MirroredModel mirrored = FEDAGG_TRY(MirroredModel::Make(backend_, trained_, update));
    FEDAGG_TRY(mirrored.Upload());
    const double length = FEDAGG_TRY(DistanceBetween(*update, *global));
    const double clip = round.privacy->clip();
    const double weight =
        std::min(1.0, clip / length) / static_cast<double>(round.privacy->cohort());
    ++updates_;
    unclipped_ += length <= clip ? 1 : 0;
    total_weight_ += weight;
    const Model addressable = FEDAGG_TRY(update->View());
    return sum_->Add(RowsOf(addressable), weight);
  }

  Result<ClientScores> Write(std::span<const Block> blocks, const RoundContext& round) override {
    std::vector<const std::byte*> global;
    for (const Block& block : TrainedBlocks(blocks)) global.push_back(block.reference);
    FEDAGG_TRY(sum_->Add(global, -total_weight_));
    const StepSource step = std::bind_front(&RunningSum::VisitUnrounded, sum_.get());
    FEDAGG_TRY(round.privacy->Release(backend_, blocks, {step, updates_, unclipped_}));
    return ClientScores{};
  }

  void Reset() override {
    sum_->Reset();
    updates_ = unclipped_ = 0;
    total_weight_ = 0;
  }

 private:
  std::vector<const std::byte*> RowsOf(const Model& model) const {
    std::vector<const std::byte*> rows;
    rows.reserve(trained_.size());
    for (const ModelRange& range : trained_) rows.push_back(model.data(range.segment));
    return rows;
  }

  // The result is infinite if its square overflows.
  Result<double> DistanceBetween(const Model& update, const Model& global) const {
    std::vector<std::array<const std::byte*, 2>> ends(trained_.size());
    std::vector<RowSegment> segments;
    for (size_t i = 0; i < trained_.size(); ++i) {
      const Segment& segment = trained_[i].segment;
      ends[i] = {update.data(segment), global.data(segment)};
      segments.push_back({{segment.dtype, ends[i], segment.columns}});
    }
    double square = 0;
    FEDAGG_TRY(backend_.Norms(segments, nullptr, {&square, 1}));
    return std::isfinite(square) ? std::sqrt(square) : INFINITY;
  }

  Backend& backend_;
  const std::vector<ModelRange> trained_;
  const std::unique_ptr<RunningSum> sum_;

  // These belong to the current round.
  size_t updates_ = 0;
  size_t unclipped_ = 0;
  double total_weight_ = 0;
};

}  // namespace

Result<std::unique_ptr<Accumulator>> MakePrivateMeanAccumulator(
    Backend& backend, std::span<const ModelRange> ranges) {
  std::vector<ModelRange> trained;
  std::vector<ArrayType> arrays;
  for (const ModelRange& range : ranges) {
    if (!range.IsTrained()) continue;
    trained.push_back(range);
    arrays.push_back({range.segment.dtype, range.segment.columns});
  }
  if (trained.empty()) return NothingToNoise();
  return std::make_unique<PrivateMeanAccumulator>(backend, std::move(trained),
                                                  FEDAGG_TRY(backend.NewRunningSum(arrays)));
}

}  // namespace fedagg

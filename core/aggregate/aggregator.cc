#include "core/aggregate/aggregator.h"

#include <numeric>
#include <utility>

#include "core/aggregate/finite_check.h"
#include "core/aggregate/model_ranges.h"
#include "core/aggregate/model_sum.h"
#include "core/backend/registration.h"

namespace fedagg {
namespace {

// What both ways of taking updates work with.
class ModelBuilder {
 public:
  ModelBuilder(PipelineRunner aggregation, std::shared_ptr<UpdateStore> store,
               std::vector<ModelRange> stretches)
      : aggregation_(std::move(aggregation)),
        store_(std::move(store)),
        stretches_(std::move(stretches)) {}

  PipelineRunner& aggregation() { return aggregation_; }
  Backend& backend() const { return aggregation_.backend(); }
  std::span<const ModelRange> stretches() const { return stretches_; }

  void MoveTo(Backend& backend) {
    last_.reset();
    aggregation_.MoveTo(backend);
  }

  // What cannot stream through a device comes first, before updates take its room.
  Status Reserve() { return aggregation_.Reserve(EmptyBlocks()); }

  Status Resume(uint64_t rounds) { return aggregation_.Resume(EmptyBlocks(), rounds); }

  // Makes and commits the next model. `propose` is given its blocks, as yet without rows.
  template <typename Propose>
  Result<SealedModel> MakeNext(const Model& global, Propose propose) {
    const std::shared_ptr<Model> next = FEDAGG_TRY(store_->ReserveResult());
    MirroredModel mirrored = FEDAGG_TRY(MirroredModel::Make(backend(), stretches_, next));
    std::vector<Block> blocks;
    blocks.reserve(stretches_.size());
    for (const auto& [segment, buffer] : stretches_) {
      blocks.push_back({{segment.dtype, {}, segment.columns},
                        next->data(segment),
                        global.data(segment),
                        buffer});
    }
    FEDAGG_TRY(propose(std::move(blocks)));
    FEDAGG_TRY(mirrored.Download(*next));

    std::vector<const std::byte*> tensors(next->schema().tensors().size());
    for (size_t i = 0; i < tensors.size(); ++i) tensors[i] = next->tensor(i).data();
    if (const auto fault =
            FEDAGG_TRY(InspectResult(next->schema(), tensors, backend().accelerator()))) {
      return aggregation_.Overflowed(*fault);
    }
    aggregation_.Commit();
    last_ = std::move(mirrored);
    return SealedModel(next);
  }

 private:
  std::vector<Block> EmptyBlocks() const {
    std::vector<Block> blocks;
    blocks.reserve(stretches_.size());
    for (const auto& [segment, buffer] : stretches_) {
      blocks.push_back({{segment.dtype, {}, segment.columns}, nullptr, nullptr, buffer});
    }
    return blocks;
  }

  PipelineRunner aggregation_;
  std::shared_ptr<UpdateStore> store_;
  std::vector<ModelRange> stretches_;
  std::optional<MirroredModel> last_;  // So that the next round finds its reference on the device.
};

class StreamingAggregator final : public Aggregator {
 public:
  explicit StreamingAggregator(ModelBuilder shop) : shop_(std::move(shop)) {}

  Status MoveTo(Backend& backend) override {
    sum_.reset();
    shop_.MoveTo(backend);
    return Reserve();
  }

  void Add(const std::string&, double weight, SealedModel update) override {
    weights_.push_back(shop_.aggregation().method().Capped(weight));
    if (status_.ok()) status_ = Fold(weights_.back(), *update);
  }

  Result<RoundResult> Finish(const Model& global) override {
    Result<RoundResult> result = Mean(global);
    Discard();
    return result;
  }

  void Discard() override {
    if (sum_) sum_->Reset();
    weights_.clear();
    status_ = {};
  }

  std::vector<StateTensor> Carried() override { return shop_.aggregation().Carried(); }
  Status Resume(uint64_t rounds) override { return shop_.Resume(rounds); }

 private:
  Status Reserve() {
    if (!sum_) sum_ = FEDAGG_TRY(ModelSum::Make(shop_.backend(), shop_.stretches()));
    return shop_.Reserve();
  }

  Status Fold(double weight, const Model& update) {
    if (weights_.size() == 1) FEDAGG_TRY(Reserve());
    RegisterIfPossible(shop_.backend(), update.buffer());
    return sum_->Add(FEDAGG_TRY(update.View()), weight);
  }

  Result<RoundResult> Mean(const Model& global) {
    FEDAGG_TRY(status_);
    const double total = std::accumulate(weights_.begin(), weights_.end(), 0.0);
    if (total == 0) return NoWeight();
    const auto propose = [&](const std::vector<Block>& blocks) -> Status {
      FEDAGG_TRY(sum_->ReadMean(total, blocks));
      return shop_.aggregation().ProposeFromMean(blocks);
    };
    return RoundResult{FEDAGG_TRY(shop_.MakeNext(global, propose))};
  }

  ModelBuilder shop_;
  std::optional<ModelSum> sum_;  // Kept from round to round.
  std::vector<double> weights_;
  Status status_;
};

class BufferingAggregator final : public Aggregator {
 public:
  explicit BufferingAggregator(ModelBuilder shop) : shop_(std::move(shop)) {}

  Status MoveTo(Backend& backend) override {
    shop_.MoveTo(backend);
    return shop_.Reserve();
  }

  void Add(const std::string& client, double weight, SealedModel update) override {
    if (status_.ok()) status_ = Hold(client, weight, std::move(update));
  }

  Result<RoundResult> Finish(const Model& global) override {
    const auto held = std::exchange(held_, {});
    FEDAGG_TRY(std::exchange(status_, {}));
    Batch batch{.explain = true};
    for (const auto& [client, entry] : held) {
      batch.names.push_back(client);
      batch.weights.push_back(entry.weight);
    }
    RuleScores verdict;
    const auto propose = [&](std::vector<Block> blocks) -> Status {
      std::vector<std::vector<const std::byte*>> rows(blocks.size());
      for (size_t i = 0; i < rows.size(); ++i) {
        const Segment& segment = shop_.stretches()[i].segment;
        for (const auto& [client, entry] : held) rows[i].push_back((*entry.update).data(segment));
        blocks[i].rows.data = rows[i];
      }
      batch.blocks = std::move(blocks);
      verdict = FEDAGG_TRY(shop_.aggregation().Propose(batch));
      return {};
    };
    RoundResult aggregate{FEDAGG_TRY(shop_.MakeNext(global, propose))};
    for (const size_t i : verdict.kept) aggregate.kept.push_back(batch.names[i]);
    for (size_t i = 0; i < verdict.scores.size(); ++i) {
      aggregate.scores[batch.names[i]] = verdict.scores[i];
    }
    return aggregate;
  }

  void Discard() override {
    held_.clear();
    status_ = {};
  }

  std::vector<StateTensor> Carried() override { return shop_.aggregation().Carried(); }
  Status Resume(uint64_t rounds) override { return shop_.Resume(rounds); }

 private:
  struct Held {
    double weight;
    MirroredModel update;
  };

  // An update goes to the device now, while the others are still on their way.
  Status Hold(const std::string& client, double weight, SealedModel update) {
    if (held_.empty()) FEDAGG_TRY(shop_.Reserve());
    MirroredModel mirrored =
        FEDAGG_TRY(MirroredModel::Make(shop_.backend(), shop_.stretches(), std::move(update)));
    FEDAGG_TRY(mirrored.Upload());
    const bool first = held_.try_emplace(client, Held{weight, std::move(mirrored)}).second;
    FEDAGG_CHECK(first);
    return {};
  }

  ModelBuilder shop_;
  std::map<std::string, Held> held_;
  Status status_;
};

}  // namespace

Result<std::unique_ptr<Aggregator>> Aggregator::Make(Pipeline method, Backend& backend,
                                                     std::shared_ptr<UpdateStore> store,
                                                     std::vector<bool> buffers) {
  if (buffers.empty()) buffers = FEDAGG_TRY(FindBuffers(method.buffers, store->schema()));
  std::vector<ModelRange> stretches = SplitByRole(store->schema(), buffers);
  const bool linear = method.IsLinear();
  ModelBuilder shop({std::move(method), backend}, std::move(store), std::move(stretches));
  if (linear) return std::make_unique<StreamingAggregator>(std::move(shop));
  return std::make_unique<BufferingAggregator>(std::move(shop));
}

}  // namespace fedagg

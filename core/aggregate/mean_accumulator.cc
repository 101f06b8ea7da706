#include <utility>

#include "core/aggregate/accumulator.h"
#include "core/aggregate/model_sum.h"
#include "core/aggregate/statistics.h"
#include "core/backend/registration.h"

namespace fedagg {
namespace {

class MeanAccumulator final : public Accumulator {
 public:
  MeanAccumulator(const Pipeline& pipeline, Backend& backend, ModelSum sum, bool may_hold_one)
      : pipeline_(pipeline), backend_(backend), sum_(std::move(sum)), may_hold_one_(may_hold_one) {}

  Status Add(const std::string& /*client*/, double weight, SealedModel update,
             const SealedModel& /*global*/, const RoundContext& /*round*/) override {
    weight = pipeline_.Capped(weight);
    total_weight_ += weight;
    RegisterIfPossible(backend_, update->buffer());
    if (held_ == nullptr && ShouldHold(*update)) {
      held_ = std::move(update);
      held_weight_ = weight;
      return {};
    }
    const Model addressable = FEDAGG_TRY(update->View());
    const SealedModel first = std::exchange(held_, nullptr);
    if (first == nullptr) return sum_.Add(addressable, weight);
    return sum_.AddAll({{{first.get(), held_weight_}, {&addressable, weight}}});
  }

  Result<ClientScores> Write(std::span<const Block> blocks,
                             const RoundContext& /*round*/) override {
    if (total_weight_ == 0) return NoWeight();
    if (held_ != nullptr) FEDAGG_TRY(sum_.Add(*held_, held_weight_));
    FEDAGG_TRY(sum_.ReadMean(total_weight_, blocks));
    CopyOpaqueBlocks(blocks);
    return ClientScores{};
  }

  void Reset() override {
    sum_.Reset();
    held_.reset();
    total_weight_ = 0;
  }

 private:
  // An update is held only on the CPU, and only if it is large and in memory. The sum of small
  // updates is in the cache anyway, and a spilled update must be evicted at once.
  bool ShouldHold(const Model& update) const {
    const bool is_large_and_in_memory = !update.buffer().own_pages().empty();
    return may_hold_one_ && backend_.accelerator() == nullptr && is_large_and_in_memory;
  }

  const Pipeline& pipeline_;
  Backend& backend_;
  ModelSum sum_;
  bool may_hold_one_;
  double total_weight_ = 0;
  SealedModel held_;  // An update that is not yet in the sum.
  double held_weight_ = 0;
};

}  // namespace

Result<std::unique_ptr<Accumulator>> MakeMeanAccumulator(const Pipeline& pipeline, Backend& backend,
                                                         std::span<const ModelRange> ranges,
                                                         bool may_hold_one) {
  FEDAGG_CHECK(pipeline.IsPlainMean());
  return std::make_unique<MeanAccumulator>(
      pipeline, backend, FEDAGG_TRY(ModelSum::Make(backend, ranges)), may_hold_one);
}

}  // namespace fedagg

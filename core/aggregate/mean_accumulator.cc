#include <utility>

#include "core/aggregate/accumulator.h"
#include "core/aggregate/model_sum.h"
#include "core/aggregate/statistics.h"
#include "core/backend/registration.h"

namespace fedagg {
namespace {

class MeanAccumulator final : public Accumulator {
 public:
  MeanAccumulator(const Pipeline& pipeline, Backend& backend, ModelSum sum)
      : pipeline_(pipeline), backend_(backend), sum_(std::move(sum)) {}

  Status Add(const std::string& /*client*/, double weight, SealedModel update,
             const SealedModel& /*global*/, const RoundContext& /*round*/) override {
    weight = pipeline_.Capped(weight);
    total_weight_ += weight;
    RegisterIfPossible(backend_, update->buffer());
    return sum_.Add(FEDAGG_TRY(update->View()), weight);
  }

  Result<ClientScores> Write(std::span<const Block> blocks,
                             const RoundContext& /*round*/) override {
    if (total_weight_ == 0) return NoWeight();
    FEDAGG_TRY(sum_.ReadMean(total_weight_, blocks));
    CopyOpaqueBlocks(blocks);
    return ClientScores{};
  }

  void Reset() override {
    sum_.Reset();
    total_weight_ = 0;
  }

 private:
  const Pipeline& pipeline_;
  Backend& backend_;
  ModelSum sum_;
  double total_weight_ = 0;
};

}  // namespace

Result<std::unique_ptr<Accumulator>> MakeMeanAccumulator(const Pipeline& pipeline, Backend& backend,
                                                         std::span<const ModelRange> ranges) {
  FEDAGG_CHECK(pipeline.IsPlainMean());
  return std::make_unique<MeanAccumulator>(pipeline, backend,
                                           FEDAGG_TRY(ModelSum::Make(backend, ranges)));
}

}  // namespace fedagg

#include <utility>

#include "core/aggregate/accumulator.h"
#include "core/aggregate/model_sum.h"
#include "core/aggregate/statistics.h"
#include "core/backend/registration.h"

namespace fedagg {
namespace {

class MeanAccumulator final : public Accumulator {
 public:
  MeanAccumulator(PipelineRunner& runner, ModelSum sum) : runner_(runner), sum_(std::move(sum)) {}

  Status Add(const std::string& /*client*/, double weight, SealedModel update,
             const SealedModel& /*global*/) override {
    weight = runner_.pipeline().Capped(weight);
    total_weight_ += weight;
    RegisterIfPossible(runner_.backend(), update->buffer());
    return sum_.Add(FEDAGG_TRY(update->View()), weight);
  }

  Result<ClientScores> Write(std::span<const Block> blocks) override {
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
  PipelineRunner& runner_;
  ModelSum sum_;
  double total_weight_ = 0;
};

}  // namespace

Result<std::unique_ptr<Accumulator>> MakeMeanAccumulator(PipelineRunner& runner,
                                                         std::span<const ModelRange> ranges) {
  FEDAGG_CHECK(runner.pipeline().IsPlainMean());
  return std::make_unique<MeanAccumulator>(runner,
                                           FEDAGG_TRY(ModelSum::Make(runner.backend(), ranges)));
}

}  // namespace fedagg

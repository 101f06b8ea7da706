#include "core/aggregate/rules/mean.h"

#include <cmath>

namespace fedagg {
namespace {

class FedAvg final : public Rule {
 public:
  std::string Describe() const override { return "fedavg"; }
  size_t MinimumUpdates() const override { return 1; }
  bool IsLinear() const override { return true; }

 private:
  Result<Verdict> ApplyToFloats(Backend& backend, const Batch& batch) const override {
    FEDAGG_TRY(WeightedMean(backend, batch, batch.weights));
    return Verdict{};
  }
};

}  // namespace

Result<std::unique_ptr<Rule>> MakeFedAvg(RuleOptions& options) {
  if (options.byzantine().value_or(0) > 0) {
    options.Warn("fedavg ignores --byzantine: one faulty client can ruin the model");
  }
  return std::make_unique<FedAvg>();
}

Status WeightedMean(Backend& backend, const Batch& batch, std::vector<double> weights) {
  const double total = FEDAGG_TRY(TotalWeight(weights));
  // Weights that sum to under one cannot overflow, and scaling by a power of two rounds nothing.
  const int shift = -std::ilogb(total) - 1;
  for (double& weight : weights) weight = std::ldexp(weight, shift);
  for (const Block& block : batch.blocks) {
    FEDAGG_TRY(backend.Combine(block.rows, weights, std::ldexp(total, shift), block.out));
  }
  return {};
}

}  // namespace fedagg

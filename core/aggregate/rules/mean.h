#pragma once

#include "core/aggregate/rule.h"
#include "core/aggregate/rule_options.h"

namespace fedagg {

Result<std::unique_ptr<Rule>> MakeFedAvg(RuleOptions& options);

// Writes the mean of the batch under `weights`, which stand in for its own. Updates with a weight
// of zero are not read.
Status WeightedMean(Backend& backend, const Batch& batch, std::vector<double> weights);

}  // namespace fedagg

#pragma once

#include "core/aggregate/rule.h"
#include "core/aggregate/rule_options.h"

// Rules that sort each coordinate on its own, and ignore the updates' weights.
namespace fedagg {

Result<std::unique_ptr<Rule>> MakeMedian(RuleOptions& options);
Result<std::unique_ptr<Rule>> MakeTrimmedMean(RuleOptions& options);

}  // namespace fedagg

#pragma once

#include "core/aggregate/rule.h"
#include "core/aggregate/rule_options.h"

// Rules that score each update by its squared distance to its nearest neighbours, over the whole
// model, and keep the best.
namespace fedagg {

Result<std::unique_ptr<Rule>> MakeKrum(RuleOptions& options);
Result<std::unique_ptr<Rule>> MakeMultiKrum(RuleOptions& options);

}  // namespace fedagg

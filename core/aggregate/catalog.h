#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "core/aggregate/rule.h"
#include "core/aggregate/rule_options.h"

namespace fedagg {

struct ConfiguredRule {
  std::unique_ptr<const Rule> rule;
  std::vector<std::string> warnings;
};

// Fails for an unknown name or option, a bad value, or a missing `byzantine`.
Result<ConfiguredRule> MakeRule(const RuleSpec& spec);

std::vector<std::string_view> RuleNames();

}  // namespace fedagg

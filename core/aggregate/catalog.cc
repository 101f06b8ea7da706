#include "core/aggregate/catalog.h"

#include <algorithm>
#include <array>

#include <fmt/format.h>

#include "core/aggregate/rules/coordinate_wise.h"
#include "core/aggregate/rules/krum.h"
#include "core/aggregate/rules/mean.h"

namespace fedagg {
namespace {

struct Entry {
  std::string_view name;
  Result<std::unique_ptr<Rule>> (*make)(RuleOptions&);
};

constexpr auto kRules = std::to_array<Entry>({
    {"fedavg", MakeFedAvg},
    {"median", MakeMedian},
    {"trimmed-mean", MakeTrimmedMean},
    {"krum", MakeKrum},
    {"multi-krum", MakeMultiKrum},
});

}  // namespace

Result<ConfiguredRule> MakeRule(const RuleSpec& spec) {
  const auto* entry = std::ranges::find(kRules, spec.name, &Entry::name);
  if (entry == kRules.end()) {
    return Fail("unknown rule '{}': choose from {}", spec.name, fmt::join(RuleNames(), ", "));
  }
  RuleOptions options(spec);
  auto rule = FEDAGG_TRY(entry->make(options));
  FEDAGG_TRY(options.CheckNoneUnknown());
  return ConfiguredRule{std::move(rule), options.warnings()};
}

std::vector<std::string_view> RuleNames() {
  std::vector<std::string_view> names(kRules.size());
  std::ranges::transform(kRules, names.begin(), &Entry::name);
  return names;
}

}  // namespace fedagg

// MoNNA takes the mean of the n - f updates nearest to a trusted client's update. The trusted
// update is one of them.

#include <algorithm>

#include "core/aggregate/rules/built_in.h"
#include "core/math/indices.h"

namespace fedagg {
namespace {

Result<RuleScores> MoNna(const Updates& updates, size_t f, std::string_view name) {
  const size_t trusted = FEDAGG_TRY(updates.Find(name).In("monna's trusted client is missing"));
  std::vector distances = FEDAGG_TRY(updates.SquaredDistancesTo(updates.vectors()[trusted]));
  distances[trusted] = -1;
  std::vector<size_t> nearest = Indices(updates.count());
  std::ranges::stable_sort(nearest, {}, [&](size_t i) { return distances[i]; });
  nearest.resize(updates.count() - f);
  return KeepOnly(updates, std::move(nearest));
}

}  // namespace

Result<Rule> MakeMoNna(StageContext& context) {
  const size_t f = FEDAGG_TRY(context.RequireByzantine());
  const std::optional<std::string> trusted = context.options.Text("trusted");
  if (!trusted) return Fail("monna needs the option trusted: a client that is known to be honest");
  if (context.bucketed) {
    context.warnings.emplace_back(
        "after bucketing monna trusts a whole bucket, which may hold an attacker");
  }
  return Rule{.description = fmt::format("{}, trusted={}", context.Describe(), *trusted),
              .min_updates = context.HonestMajority(),
              .apply = [=](const Updates& updates) { return MoNna(updates, f, *trusted); },
              .needed_client = trusted};
}

}  // namespace fedagg

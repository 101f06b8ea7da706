// Means of an update's n - f nearest, itself included.

#include <algorithm>

#include "core/aggregate/geometry.h"
#include "core/aggregate/rules/rules.h"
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

Status MixWithNearest(Updates& updates, size_t f) {
  const SymmetricMatrix distances = FEDAGG_TRY(MeasureDistances(updates));
  std::vector<Mix> means;
  for (size_t i = 0; i < updates.count(); ++i) {
    const std::vector<size_t> nearest = NearestFirst(distances, i);
    means.push_back(MeanOf(updates.vectors(), std::span(nearest).first(updates.count() - f)));
  }
  updates.Replace(std::move(means));
  return {};
}

}  // namespace

Result<Rule> MakeMoNna(RuleContext& context) {
  const size_t f = FEDAGG_TRY(context.RequireByzantine());
  const std::optional<std::string> trusted = context.options.Text("trusted");
  if (!trusted) return Fail("monna needs the option trusted: a client that is known to be honest");
  if (context.bucketed) {
    context.warnings.emplace_back(
        "after bucketing monna trusts a whole bucket, which may hold an attacker");
  }
  return Rule{.description = fmt::format("{}, trusted={}", context.Describe(), *trusted),
              .least_updates = context.HonestMajority(),
              .apply = [=](const Updates& updates) { return MoNna(updates, f, *trusted); },
              .needed_client = trusted};
}

Result<PreAggregator> MakeNnm(RuleContext& context) {
  const size_t f = FEDAGG_TRY(context.RequireByzantine());
  return PreAggregator{
      .description = context.Describe(),
      .least_updates = context.HonestMajority(),
      .most_updates = kMaxPairwiseUpdates,
      .apply = [=](Updates& updates, uint64_t) { return MixWithNearest(updates, f); }};
}

}  // namespace fedagg

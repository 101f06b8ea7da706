// Centered clipping repeatedly moves a centre to the mean of the updates, clipped around that
// centre.

#include <array>

#include "core/aggregate/clipping.h"
#include "core/aggregate/rules/built_in.h"
#include "core/math/indices.h"

namespace fedagg {
namespace {

Result<RuleScores> CenteredClipping(const Updates& updates, double radius, size_t iterations) {
  Mix centre = Blend(std::array{updates.reference(), updates.last_step()}, std::array{1.0, 1.0});
  for (size_t done = 0; done < iterations; ++done) {
    const std::vector distances = FEDAGG_TRY(DistancesTo(updates, centre));
    centre = MeanOf(Clipped(updates, centre, distances, radius), Indices(updates.count()));
  }
  FEDAGG_TRY(updates.Write(centre));
  return RuleScores{};
}

}  // namespace

Result<Rule> MakeCenteredClipping(StageContext& context) {
  const auto radius = FEDAGG_TRY(context.options.Number("tau", kPositive));
  const size_t iterations =
      FEDAGG_TRY(context.options.Count("iterations", 1, kMaxIterations)).value_or(3);
  if (!radius) {
    return Fail("centered-clipping needs the option tau: about the length of an honest step");
  }
  return Rule{
      .description = fmt::format("{}{} tau={}", context.Describe(),
                                 context.byzantine ? "," : " with", *radius),
      .min_updates = context.HonestMajority(),
      .apply = [=](const Updates& all) { return CenteredClipping(all, *radius, iterations); },
      .uses_last_step = true,
      .uses_reference = true,
      .needs_majority = false};
}

}  // namespace fedagg

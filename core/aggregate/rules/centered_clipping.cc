// Centered clipping repeatedly moves a centre to the mean of the updates, clipped around that
// centre.

#include <array>

#include "core/aggregate/clipping.h"
#include "core/aggregate/rules/built_in.h"
#include "core/math/indices.h"

namespace fedagg {
namespace {

Result<Mix> FinalCentre(const Updates& updates, double radius, size_t iterations) {
  Mix centre = Blend(std::array{updates.reference(), updates.last_step()}, std::array{1.0, 1.0});
  for (size_t done = 0; done < iterations; ++done) {
    const std::vector distances = FEDAGG_TRY(DistancesTo(updates, centre));
    centre = MeanOf(Clipped(updates, centre, distances, radius), Indices(updates.count()));
  }
  return centre;
}

// An iteration moves two different centres no further apart, and one update pulls on a centre with
// a share of 1 / n. The first centre follows from released models, so it is the same for all data.
BoundedRule BoundOfCenteredClipping(double radius, size_t iterations) {
  return {[=](size_t n) { return static_cast<double>(iterations) / static_cast<double>(n); },
          [=](const Updates& updates, size_t, const UnroundedVisitor& visit) -> Status {
            const Mix centre = FEDAGG_TRY(FinalCentre(updates, radius, iterations));
            return updates.VisitOrderedStep({&centre, 1}, Window::Median(1), visit);
          }};
}

}  // namespace

Result<Rule> MakeCenteredClipping(StageContext& context) {
  const auto radius = FEDAGG_TRY(context.options.Number("tau", kPositive));
  const size_t iterations =
      FEDAGG_TRY(context.options.Count("iterations", 1, kMaxIterations)).value_or(3);
  if (!radius) {
    return Fail("centered-clipping needs the option tau: about the length of an honest step");
  }
  const auto apply = [=](const Updates& updates) -> Result<RuleScores> {
    const Mix centre = FEDAGG_TRY(FinalCentre(updates, *radius, iterations));
    FEDAGG_TRY(updates.Write(centre));
    return RuleScores{};
  };
  return Rule{.description = fmt::format("{}{} tau={}", context.Describe(),
                                         context.byzantine ? "," : " with", *radius),
              .min_updates = context.HonestMajority(),
              .apply = apply,
              .uses_last_step = true,
              .uses_reference = true,
              .needs_majority = false,
              .bounded = BoundOfCenteredClipping(*radius, iterations)};
}

}  // namespace fedagg

// Rules that bound how far an update may reach from some centre.

#include <algorithm>
#include <array>
#include <cmath>

#include "core/aggregate/rules/rules.h"
#include "core/math/indices.h"

namespace fedagg {
namespace {

Result<std::vector<double>> DistancesTo(const Updates& updates, const Mix& centre) {
  std::vector<double> distances = FEDAGG_TRY(updates.SquaredDistancesTo(centre));
  for (double& distance : distances) distance = std::sqrt(distance);
  return distances;
}

// The updates, with any further than `radius` from the centre drawn in to that distance.
std::vector<Mix> Clipped(const Updates& updates, const Mix& centre,
                         std::span<const double> distances, double radius) {
  std::vector clipped(updates.vectors().begin(), updates.vectors().end());
  for (size_t i = 0; i < clipped.size(); ++i) {
    if (distances[i] > radius) clipped[i] = Towards(centre, clipped[i], radius / distances[i]);
  }
  return clipped;
}

// Clips each update's step from the global model, to a radius chosen from the steps' lengths.
template <typename ChooseRadius>
PreAggregator StepClipper(const std::string& description, size_t least_updates,
                          ChooseRadius choose) {
  return {.description = description,
          .least_updates = least_updates,
          .apply = [=](Updates& updates, uint64_t) -> Status {
            const std::vector lengths = FEDAGG_TRY(DistancesTo(updates, updates.reference()));
            updates.Replace(Clipped(updates, updates.reference(), lengths, choose(lengths)));
            return {};
          },
          .uses_reference = true};
}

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

Result<Rule> MakeCenteredClipping(RuleContext& context) {
  const auto radius = FEDAGG_TRY(context.options.Number("tau", kPositive));
  const size_t iterations =
      FEDAGG_TRY(context.options.Count("iterations", 1, kMaxIterations)).value_or(3);
  if (!radius) {
    return Fail("centered-clipping needs the option tau: about the length of an honest step");
  }
  return Rule{
      .description = fmt::format("{}{} tau={}", context.Describe(),
                                 context.byzantine ? "," : " with", *radius),
      .least_updates = context.HonestMajority(),
      .apply = [=](const Updates& all) { return CenteredClipping(all, *radius, iterations); },
      .uses_last_step = true,
      .uses_reference = true,
      .needs_majority = false};
}

Result<PreAggregator> MakeClip(RuleContext& context) {
  const double radius = FEDAGG_TRY(context.options.Number("max_norm", kPositive)).value_or(2);
  return StepClipper(fmt::format("clip with max_norm={}", radius), 1,
                     [=](std::span<const double>) { return radius; });
}

Result<PreAggregator> MakeArc(RuleContext& context) {
  const size_t f = FEDAGG_TRY(context.RequireByzantine());
  return StepClipper(context.Describe(), context.HonestMajority(),
                     [=](std::vector<double> lengths) {
                       const size_t n = lengths.size();
                       std::ranges::sort(lengths, std::greater());
                       return lengths[2 * f * (n - f) / n];
                     });
}

}  // namespace fedagg

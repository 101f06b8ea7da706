// Smoothed Weiszfeld steps. The estimate is always a mean of the updates, so the steps need only
// their inner products: two passes over the data, for any number of steps.

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/aggregate/geometry.h"
#include "core/aggregate/linear_algebra.h"
#include "core/aggregate/rules/rules.h"

namespace fedagg {
namespace {

struct GeometricMedian {
  double smoothing;
  double tolerance;
  size_t iterations;
  bool weighted;

  Result<RuleScores> operator()(const Updates& updates) const {
    const Geometry geometry = FEDAGG_TRY(MeasureGeometry(updates));
    std::vector<double> weights(geometry.members.size(), 1);
    for (size_t i = 0; weighted && i < weights.size(); ++i) {
      weights[i] = updates.weights()[geometry.members[i]];
    }
    weights = FEDAGG_TRY(MeanWeights::Of(weights)).each;
    FEDAGG_TRY(
        updates.WriteWeightedMean(geometry.Spread(Shares(geometry, weights), updates.count())));
    return RuleScores{};
  }

  // Weiszfeld's steps only creep away from an update, so the first is Vardi and Zhang's: it goes as
  // far as the pull of the others exceeds the weight that sits on the medoid.
  std::vector<double> LeaveMedoid(const Geometry& geometry, std::span<const double> weights) const {
    std::vector<double> shares(weights.size());
    double hold = 0;
    for (size_t i = 0; i < shares.size(); ++i) {
      const double distance = std::sqrt(std::max(geometry.gram(i, i), 0.0));
      if (distance > smoothing) {
        shares[i] = weights[i] / distance;
      } else {
        hold += weights[i];
      }
    }
    const double pull = std::sqrt(std::max(Dot(shares, Times(geometry.gram, shares)), 0.0));
    const double staying = pull > hold ? hold / pull : 1;
    const double total = std::accumulate(shares.begin(), shares.end(), 0.0);
    for (double& share : shares) share = staying < 1 ? (1 - staying) * share / total : 0;
    shares[geometry.medoid] = staying;
    return shares;
  }

  // Each member's share in the median.
  std::vector<double> Shares(const Geometry& geometry, std::span<const double> weights) const {
    const SymmetricMatrix& gram = geometry.gram;
    std::vector<double> shares = LeaveMedoid(geometry, weights);
    std::vector<double> distances(gram.size());
    for (size_t done = 1; done < iterations; ++done) {
      const std::vector<double> with_estimate = Times(gram, shares);
      const double square = Dot(shares, with_estimate);
      for (size_t i = 0; i < distances.size(); ++i) {
        const double distance =
            std::sqrt(std::max(gram(i, i) - 2 * with_estimate[i] + square, 0.0));
        distances[i] = std::max(distance, smoothing);
      }
      const double nearest = std::ranges::min(distances);

      std::vector<double> step = shares;
      for (size_t i = 0; i < shares.size(); ++i) shares[i] = weights[i] * (nearest / distances[i]);
      const double total = std::accumulate(shares.begin(), shares.end(), 0.0);
      for (size_t i = 0; i < shares.size(); ++i) step[i] -= shares[i] /= total;

      // Steps are short beside an update, however far off the median is, so that sets the scale.
      if (Dot(step, Times(gram, step)) <= std::pow(tolerance * nearest, 2)) break;
    }
    return shares;
  }
};

}  // namespace

Result<Rule> MakeGeometricMedian(RuleContext& context) {
  constexpr Range kSmoothing{1e-100, 1e100, "a number from 1e-100 to below 1e100"};
  Options& options = context.options;
  GeometricMedian median{};
  median.smoothing = FEDAGG_TRY(options.Number("nu", kSmoothing)).value_or(1e-6);
  median.tolerance = FEDAGG_TRY(options.Number("tolerance", kFraction)).value_or(1e-7);
  median.iterations = FEDAGG_TRY(options.Count("iterations", 1, kMaxIterations)).value_or(1000);
  median.weighted = FEDAGG_TRY(options.Switch("weighted"));
  return Rule{context.Describe(), context.HonestMajority(), kMaxPairwiseUpdates, median};
}

}  // namespace fedagg

// The geometric median, by smoothed Weiszfeld steps. The estimate is always a weighted mean of the
// updates, so the steps need only inner products. Any number of steps takes two passes over the
// data.

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/aggregate/geometry.h"
#include "core/aggregate/linear_algebra.h"
#include "core/aggregate/rules/built_in.h"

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
        updates.WriteWeightedMean(geometry.PerUpdate(Shares(geometry, weights), updates.count())));
    return RuleScores{};
  }

  // Weiszfeld's steps move away from an update very slowly, so the first step is Vardi and Zhang's.
  // Its length depends on how much the gradient's norm exceeds the weight at the medoid.
  std::vector<double> LeaveMedoid(const Geometry& geometry, std::span<const double> weights) const {
    std::vector<double> shares(weights.size());
    double weight_at_medoid = 0;
    for (size_t i = 0; i < shares.size(); ++i) {
      const double distance = std::sqrt(std::max(geometry.gram(i, i), 0.0));
      if (distance > smoothing) {
        shares[i] = weights[i] / distance;
      } else {
        weight_at_medoid += weights[i];
      }
    }
    const double gradient_norm =
        std::sqrt(std::max(Dot(shares, Times(geometry.gram, shares)), 0.0));
    const double medoid_share =
        gradient_norm > weight_at_medoid ? weight_at_medoid / gradient_norm : 1;
    const double total = std::accumulate(shares.begin(), shares.end(), 0.0);
    for (double& share : shares) share = medoid_share < 1 ? (1 - medoid_share) * share / total : 0;
    shares[geometry.medoid] = medoid_share;
    return shares;
  }

  // Returns the weight of each member in the median. The weights sum to one.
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

      // Near an update the steps are short even if the median is far away. So the tolerance is
      // relative to the distance from the nearest update.
      if (Dot(step, Times(gram, step)) <= std::pow(tolerance * nearest, 2)) break;
    }
    return shares;
  }
};

}  // namespace

Result<Rule> MakeGeometricMedian(StageContext& context) {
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

// The covariance-bound agnostic filter (CAF). The covariance of the updates has the same
// eigenvalues as their weighted Gram matrix, so the filter works on an n x n matrix.

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/aggregate/geometry.h"
#include "core/aggregate/linear_algebra.h"
#include "core/aggregate/rules/built_in.h"
#include "core/math/indices.h"

namespace fedagg {
namespace {

double Sum(std::span<const double> values) {
  return std::accumulate(values.begin(), values.end(), 0.0);
}

struct PrincipalAxis {
  double variance;
  // Each update's offset from the mean along the axis, up to a common factor.
  std::vector<double> offsets;
};

PrincipalAxis FindPrincipalAxis(SymmetricMatrix gram, std::vector<double> shares) {
  const double total = Sum(shares);
  for (double& share : shares) share /= total;
  const SymmetricMatrix centred = AboutMean(std::move(gram), shares);

  std::vector<double> roots(shares.size());
  SymmetricMatrix weighted(shares.size());
  for (size_t i = 0; i < shares.size(); ++i) {
    roots[i] = std::sqrt(shares[i]);
    for (size_t j = 0; j <= i; ++j) weighted(i, j) = roots[i] * roots[j] * centred(i, j);
  }
  auto [variance, direction] = TopEigenpair(weighted);
  std::ranges::transform(direction, roots, direction.begin(), std::multiplies());
  return {variance, Times(centred, direction)};
}

// Runs the filter, and returns the weights of the iteration that had the smallest variance.
std::vector<double> Filter(const SymmetricMatrix& gram, double min_total) {
  // Updates that tie as the farthest must all be dropped, despite rounding errors.
  constexpr double kTie = 1e-6;
  std::vector<double> weights(gram.size(), 1);
  std::vector<size_t> remaining = Indices(gram.size());
  std::vector<double> best;
  double min_variance = std::numeric_limits<double>::infinity();
  do {
    std::vector<double> shares(remaining.size());
    std::ranges::transform(remaining, shares.begin(), [&](size_t i) { return weights[i]; });
    const auto [variance, offsets] =
        FindPrincipalAxis(Submatrix(gram, remaining), std::move(shares));
    if (variance < min_variance) std::tie(min_variance, best) = std::tie(variance, weights);

    const double farthest = std::max(std::ranges::max(offsets), -std::ranges::min(offsets));
    if (farthest == 0) break;
    for (size_t k = 0; k < remaining.size(); ++k) {
      const double left = 1 - std::pow(offsets[k] / farthest, 2);
      weights[remaining[k]] *= left < kTie ? 0 : left;
    }
    std::erase_if(remaining, [&](size_t i) { return weights[i] == 0; });
  } while (Sum(weights) > min_total);
  return best;
}

Result<RuleScores> Caf(const Updates& updates, size_t f) {
  const size_t n = updates.count();
  if (f == 0) return KeepOnly(updates, Indices(n));
  const Geometry geometry = FEDAGG_TRY(MeasureGeometry(updates));
  const std::vector weights =
      geometry.PerUpdate(Filter(geometry.gram, static_cast<double>(n - 2 * f)), n);
  FEDAGG_TRY(updates.WriteWeightedMean(weights));
  RuleScores ranking{Indices(n)};
  std::erase_if(ranking.kept, [&](size_t i) { return weights[i] == 0; });
  return ranking;
}

}  // namespace

Result<Rule> MakeCaf(StageContext& context) {
  const size_t f = FEDAGG_TRY(context.RequireByzantine());
  return Rule{context.Describe(), context.HonestMajority(), kMaxPairwiseUpdates,
              [=](const Updates& updates) { return Caf(updates, f); }};
}

}  // namespace fedagg

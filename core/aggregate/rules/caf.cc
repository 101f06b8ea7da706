// The covariance-bound agnostic filter (CAF). The covariance of the updates has the same
// eigenvalues as their weighted Gram matrix, so the filter works on an n x n matrix.

#include <algorithm>
#include <cmath>
#include <numeric>
#include <optional>

#include "core/aggregate/eigenpair.h"
#include "core/aggregate/geometry.h"
#include "core/aggregate/linear_algebra.h"
#include "core/aggregate/rules/built_in.h"
#include "core/math/indices.h"

namespace fedagg {
namespace {

double Sum(std::span<const double> values) {
  return std::accumulate(values.begin(), values.end(), 0.0);
}

template <typename T>
std::vector<T> Picked(const std::vector<T>& values, std::span<const size_t> positions) {
  std::vector<T> picked(positions.size());
  std::ranges::transform(positions, picked.begin(), [&](size_t i) { return values[i]; });
  return picked;
}

struct PrincipalAxis {
  double variance;
  // Each update's offset from the mean along the axis, up to a common factor.
  std::vector<double> offsets;
};

// A Gram matrix, prepared for thousands of products.
class GramMatrix {
 public:
  explicit GramMatrix(SymmetricMatrix entries) : entries_(std::move(entries)) {
    constexpr size_t kMaxSizeInCache = 512;
    if (size() > kMaxSizeInCache) rounded_.emplace(entries_);
  }

  size_t size() const { return entries_.size(); }
  const SymmetricMatrix& entries() const { return entries_; }
  std::vector<double> Times(std::span<const double> vector) const {
    return rounded_ ? rounded_->Times(vector) : fedagg::Times(entries_, vector);
  }

 private:
  SymmetricMatrix entries_;
  std::optional<RoundedMatrix> rounded_;
};

// Multiplies by AboutMean(gram, shares) without making that matrix, which would take longer than
// many products.
std::vector<double> TimesCentred(const GramMatrix& gram, std::span<const double> shares,
                                 std::vector<double> vector) {
  const double total = Sum(vector);
  for (size_t i = 0; i < vector.size(); ++i) vector[i] -= total * shares[i];
  std::vector<double> product = gram.Times(vector);
  const double mean = Dot(shares, product);
  for (double& value : product) value -= mean;
  return product;
}

PrincipalAxis FindPrincipalAxis(const GramMatrix& gram, std::vector<double> shares) {
  const double total = Sum(shares);
  for (double& share : shares) share /= total;
  std::vector<double> roots(shares.size());
  std::ranges::transform(shares, roots.begin(), [](double share) { return std::sqrt(share); });
  const auto offsets_along = [&](std::span<const double> direction) {
    return TimesCentred(gram, shares, ElementwiseProduct(direction, roots));
  };

  LinearMap weighted{gram.size(), 0, [&](std::span<const double> vector) {
                       return ElementwiseProduct(offsets_along(vector), roots);
                     }};
  const std::vector<double> with_mean = gram.Times(shares);
  const double mean_square = Dot(shares, with_mean);
  for (size_t i = 0; i < gram.size(); ++i) {
    const double square = gram.entries()(i, i) - 2 * with_mean[i] + mean_square;
    weighted.largest_diagonal = std::max(weighted.largest_diagonal, shares[i] * square);
  }
  const auto [variance, direction] = TopEigenpair(weighted);
  return {variance, offsets_along(direction)};
}

// Runs the filter, and returns the weights of the iteration that had the smallest variance.
std::vector<double> Filter(GramMatrix gram, double min_total) {
  // Updates that tie as the farthest must all be dropped, despite rounding errors.
  constexpr double kTie = 1e-6;
  std::vector<double> weights(gram.size(), 1);
  std::vector<size_t> in_gram = Indices(gram.size());  // The update of each row of `gram`.
  std::vector<double> best;
  double min_variance = std::numeric_limits<double>::infinity();
  do {
    const std::vector<double> shares = Picked(weights, in_gram);
    const auto [variance, offsets] = FindPrincipalAxis(gram, shares);
    if (variance < min_variance) std::tie(min_variance, best) = std::tie(variance, weights);

    std::vector<size_t> rows = Indices(gram.size());
    std::erase_if(rows, [&](size_t row) { return shares[row] == 0; });
    double farthest = 0;
    for (const size_t row : rows) farthest = std::max(farthest, std::abs(offsets[row]));
    if (farthest == 0) break;
    for (const size_t row : rows) {
      const double left = 1 - std::pow(offsets[row] / farthest, 2);
      weights[in_gram[row]] *= left < kTie ? 0 : left;
    }

    // Copying the matrix takes time, so dropped updates stay in it until there are several.
    std::erase_if(rows, [&](size_t row) { return weights[in_gram[row]] == 0; });
    if (rows.size() > gram.size() * 31 / 32) continue;
    gram = GramMatrix(Submatrix(gram.entries(), rows));
    in_gram = Picked(in_gram, rows);
  } while (Sum(weights) > min_total);
  return best;
}

Result<RuleScores> Caf(const Updates& updates, size_t f) {
  const size_t n = updates.count();
  if (f == 0) return KeepOnly(updates, Indices(n));
  const Geometry geometry = FEDAGG_TRY(MeasureGeometry(updates));
  const std::vector weights =
      geometry.PerUpdate(Filter(GramMatrix(geometry.gram), static_cast<double>(n - 2 * f)), n);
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

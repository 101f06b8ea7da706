// Smallest maximum eigenvalue averaging (SMEA). It has to try every subset of n - f updates.

#include <algorithm>

#include "core/aggregate/eigenpair.h"
#include "core/aggregate/geometry.h"
#include "core/aggregate/linear_algebra.h"
#include "core/aggregate/rules/built_in.h"
#include "core/math/indices.h"

namespace fedagg {
namespace {

constexpr size_t kMaxSubsets = 200'000;
constexpr size_t kMaxUpdates = 100;

// Returns the largest n for which there are at most kMaxSubsets ways to leave out f updates.
size_t MaxSmeaUpdates(size_t f) {
  size_t n = f;
  for (size_t subsets = 1; n < kMaxUpdates; ++n) {
    subsets = subsets * (n + 1) / (n + 1 - f);
    if (subsets > kMaxSubsets) break;
  }
  return n;
}

// Returns the size of the subset times the top eigenvalue of its covariance. If that is at least
// `threshold`, it may return any value from `threshold` up. The squared distances times -1/2 give
// the inner products, after they are centred.
double TopVariance(const SymmetricMatrix& distances, std::span<const size_t> subset,
                   double threshold) {
  SymmetricMatrix gram = Submatrix(distances, subset);
  for (size_t i = 0; i < gram.size(); ++i) {
    for (size_t j = 0; j < i; ++j) {
      if (gram(i, j) / 2 >= threshold) return threshold;  // This pair alone exceeds the threshold.
      gram(i, j) /= -2;
    }
  }
  const std::vector shares(subset.size(), 1 / static_cast<double>(subset.size()));
  return TopEigenpair(AboutMean(std::move(gram), shares), threshold).value;
}

// Moves to the next subset of 0, ..., n - 1 in dictionary order. Returns false after the last
// subset.
bool NextSubset(std::vector<size_t>& subset, size_t n) {
  for (size_t k = subset.size(); k-- > 0;) {
    if (subset[k] + subset.size() - k == n) continue;
    for (size_t next = subset[k] + 1; k < subset.size(); ++k) subset[k] = next++;
    return true;
  }
  return false;
}

Result<RuleScores> Smea(const Updates& updates, size_t f) {
  constexpr double kTie = 1e-9;  // Variances with a smaller relative difference count as equal.
  const SymmetricMatrix distances = FEDAGG_TRY(MeasureDistances(updates));
  std::vector<size_t> subset = Indices(updates.count() - f);
  std::vector<size_t> best = subset;
  double threshold = 1e300;  // Larger values would overflow in the linear algebra.
  do {
    if (const double variance = TopVariance(distances, subset, threshold); variance < threshold) {
      best = subset;
      threshold = variance * (1 - kTie);
    }
  } while (NextSubset(subset, updates.count()));
  return KeepOnly(updates, std::move(best));
}

}  // namespace

Result<Rule> MakeSmea(StageContext& context) {
  const size_t f = FEDAGG_TRY(context.RequireByzantine());
  if (MaxSmeaUpdates(f) < context.HonestMajority()) {
    return Fail("smea tries every subset, and with f={} there are over its limit of {}", f,
                kMaxSubsets);
  }
  return Rule{context.Describe(), context.HonestMajority(), MaxSmeaUpdates(f),
              [=](const Updates& updates) { return Smea(updates, f); }};
}

}  // namespace fedagg

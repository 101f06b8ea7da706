// Smallest maximum eigenvalue averaging, which has to try every subset.

#include <algorithm>

#include "core/aggregate/geometry.h"
#include "core/aggregate/linear_algebra.h"
#include "core/aggregate/rules/rules.h"
#include "core/math/indices.h"

namespace fedagg {
namespace {

constexpr size_t kMaxSubsets = 200'000;
constexpr size_t kMaxUpdates = 100;

// The largest n with no more than kMaxSubsets ways to leave out f.
size_t MaxUpdates(size_t f) {
  size_t n = f;
  for (size_t subsets = 1; n < kMaxUpdates; ++n) {
    subsets = subsets * (n + 1) / (n + 1 - f);
    if (subsets > kMaxSubsets) break;
  }
  return n;
}

// The subset's size times its covariance's top eigenvalue; or anything from `enough` up, if it is
// that much. Minus half the squared distances serve as inner products, once they are centred.
double Spread(const SymmetricMatrix& distances, std::span<const size_t> subset, double enough) {
  SymmetricMatrix gram = Submatrix(distances, subset);
  for (size_t i = 0; i < gram.size(); ++i) {
    for (size_t j = 0; j < i; ++j) {
      if (gram(i, j) / 2 >= enough) return enough;  // These two alone are too far apart.
      gram(i, j) /= -2;
    }
  }
  const std::vector shares(subset.size(), 1 / static_cast<double>(subset.size()));
  return TopEigenpair(AboutMean(std::move(gram), shares), enough).value;
}

// Steps to the next subset of 0, ..., n - 1 in dictionary order. False after the last.
bool Advance(std::vector<size_t>& subset, size_t n) {
  for (size_t k = subset.size(); k-- > 0;) {
    if (subset[k] + subset.size() - k == n) continue;
    for (size_t next = subset[k] + 1; k < subset.size(); ++k) subset[k] = next++;
    return true;
  }
  return false;
}

Result<RuleScores> Smea(const Updates& updates, size_t f) {
  constexpr double kTie = 1e-9;  // Subsets that differ by less, in proportion, count as equal.
  const SymmetricMatrix distances = FEDAGG_TRY(MeasureDistances(updates));
  std::vector<size_t> subset = Indices(updates.count() - f);
  std::vector<size_t> best = subset;
  double to_beat = 1e300;  // Beyond which the algebra would overflow.
  do {
    if (const double spread = Spread(distances, subset, to_beat); spread < to_beat) {
      best = subset;
      to_beat = spread * (1 - kTie);
    }
  } while (Advance(subset, updates.count()));
  return KeepOnly(updates, std::move(best));
}

}  // namespace

Result<Rule> MakeSmea(RuleContext& context) {
  const size_t f = FEDAGG_TRY(context.RequireByzantine());
  if (MaxUpdates(f) < context.HonestMajority()) {
    return Fail("smea tries every subset, and with f={} there are over its limit of {}", f,
                kMaxSubsets);
  }
  return Rule{context.Describe(), context.HonestMajority(), MaxUpdates(f),
              [=](const Updates& updates) { return Smea(updates, f); }};
}

}  // namespace fedagg

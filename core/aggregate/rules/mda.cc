// Minimum-diameter averaging. Join the updates that are further apart than some diameter: a subset
// within it is what remains when a vertex cover is removed. So the cost is exponential in f alone.

#include <algorithm>

#include "core/aggregate/geometry.h"
#include "core/aggregate/rules/rules.h"

namespace fedagg {
namespace {

constexpr size_t kMaxByzantine = 32;

// The pairs that are too far apart, among the updates that have not been removed.
class Conflicts {
 public:
  Conflicts(const SymmetricMatrix& distances, double diameter)
      : distances_(&distances), diameter_(diameter), counts_(distances.size()) {
    for (size_t i = 0; i < counts_.size(); ++i) {
      for (size_t j = 0; j < i; ++j) {
        if (distances(i, j) <= diameter) continue;
        ++counts_[i];
        ++counts_[j];
        ++total_;
      }
    }
  }

  std::vector<size_t> With(size_t update) const {
    std::vector<size_t> others;
    for (size_t i = 0; others.size() < counts_[update]; ++i) {
      if (counts_[i] > 0 && (*distances_)(update, i) > diameter_) others.push_back(i);
    }
    return others;
  }

  Conflicts Without(std::span<const size_t> updates) const {
    Conflicts rest = *this;
    for (const size_t update : updates) {
      for (const size_t other : rest.With(update)) --rest.counts_[other];
      rest.total_ -= std::exchange(rest.counts_[update], 0);
    }
    return rest;
  }

  // Either an update goes, or all that it conflicts with do. At most 1.47^removals branches.
  // NOLINTNEXTLINE(misc-no-recursion): the depth is at most `removals`.
  bool CanBeEndedBy(size_t removals) const {
    if (total_ == 0) return true;
    const size_t worst = std::ranges::max_element(counts_) - counts_.begin();
    if (total_ > removals * counts_[worst]) return false;
    if (const auto leaf = std::ranges::find(counts_, 1); leaf != counts_.end()) {
      return Without(With(leaf - counts_.begin())).CanBeEndedBy(removals - 1);
    }
    if (Without({&worst, 1}).CanBeEndedBy(removals - 1)) return true;
    // Where no update has over two conflicts they form rings, and any start is as good.
    return counts_[worst] > 2 && counts_[worst] <= removals &&
           Without(With(worst)).CanBeEndedBy(removals - counts_[worst]);
  }

 private:
  const SymmetricMatrix* distances_;
  double diameter_;
  std::vector<size_t> counts_;  // Per update; zero once it is removed.
  size_t total_ = 0;
};

double LeastDiameter(const SymmetricMatrix& distances, size_t f) {
  std::vector<double> candidates;
  for (size_t i = 0; i < distances.size(); ++i) {
    candidates.insert(candidates.end(), distances.row(i), distances.row(i) + i + 1);
  }
  std::ranges::sort(candidates);
  return *std::ranges::partition_point(
      candidates, [&](double diameter) { return !Conflicts(distances, diameter).CanBeEndedBy(f); });
}

// Keeps each update in turn if the rest can still be made to fit, which gives the first subset.
std::vector<size_t> TightestSubset(const SymmetricMatrix& distances, size_t f) {
  Conflicts conflicts(distances, LeastDiameter(distances, f));
  std::vector<bool> removed(distances.size());
  std::vector<size_t> kept;
  for (size_t i = 0, spare = f; kept.size() + f < distances.size(); ++i) {
    if (removed[i]) continue;
    std::vector<size_t> going = conflicts.With(i);
    if (going.empty() ||
        (going.size() <= spare && conflicts.Without(going).CanBeEndedBy(spare - going.size()))) {
      kept.push_back(i);
    } else {
      going = {i};
    }
    for (const size_t gone : going) removed[gone] = true;
    conflicts = conflicts.Without(going);
    spare -= going.size();
  }
  return kept;
}

}  // namespace

Result<Rule> MakeMda(RuleContext& context) {
  const size_t f = FEDAGG_TRY(context.RequireByzantine());
  if (f > kMaxByzantine) {
    return Fail("mda takes time exponential in f, so its limit is f={}, not {}", kMaxByzantine, f);
  }
  return Rule{context.Describe(), context.HonestMajority(), kMaxPairwiseUpdates,
              [=](const Updates& updates) -> Result<RuleScores> {
                return KeepOnly(updates, TightestSubset(FEDAGG_TRY(MeasureDistances(updates)), f));
              }};
}

}  // namespace fedagg

// Minimum-diameter averaging. Two updates conflict if they are further apart than a given diameter.
// Removing a vertex cover of the conflict graph leaves a subset within that diameter. So the cost
// is exponential only in f.

#include <algorithm>

#include "core/aggregate/geometry.h"
#include "core/aggregate/rules/built_in.h"

namespace fedagg {
namespace {

constexpr size_t kMaxByzantine = 32;

// The conflict graph: the pairs of updates that are too far apart, and have not been removed.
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

  // Whether removing that many updates can end all conflicts. Either an update is removed, or all
  // updates that conflict with it are. The search has at most 1.47^removals branches.
  // NOLINTNEXTLINE(misc-no-recursion): the depth is at most `removals`.
  bool CanBeResolvedBy(size_t removals) const {
    if (total_ == 0) return true;
    const size_t worst = std::ranges::max_element(counts_) - counts_.begin();
    if (total_ > removals * counts_[worst]) return false;
    if (const auto leaf = std::ranges::find(counts_, 1); leaf != counts_.end()) {
      return Without(With(leaf - counts_.begin())).CanBeResolvedBy(removals - 1);
    }
    if (Without({&worst, 1}).CanBeResolvedBy(removals - 1)) return true;
    // If no update has more than two conflicts, the graph consists of cycles. It then does not
    // matter which update is removed first.
    return counts_[worst] > 2 && counts_[worst] <= removals &&
           Without(With(worst)).CanBeResolvedBy(removals - counts_[worst]);
  }

 private:
  const SymmetricMatrix* distances_;
  double diameter_;
  std::vector<size_t> counts_;  // The number of conflicts of each update. Zero after its removal.
  size_t total_ = 0;
};

double MinDiameter(const SymmetricMatrix& distances, size_t f) {
  std::vector<double> candidates;
  for (size_t i = 0; i < distances.size(); ++i) {
    candidates.insert(candidates.end(), distances.row(i), distances.row(i) + i + 1);
  }
  std::ranges::sort(candidates);
  return *std::ranges::partition_point(candidates, [&](double diameter) {
    return !Conflicts(distances, diameter).CanBeResolvedBy(f);
  });
}

// Goes through the updates in order, and keeps an update if the remaining conflicts can still be
// resolved. Among equally good subsets, this finds the first in dictionary order.
std::vector<size_t> TightestSubset(const SymmetricMatrix& distances, size_t f) {
  Conflicts conflicts(distances, MinDiameter(distances, f));
  std::vector<bool> removed(distances.size());
  std::vector<size_t> kept;
  for (size_t i = 0, removals_left = f; kept.size() + f < distances.size(); ++i) {
    if (removed[i]) continue;
    std::vector<size_t> to_remove = conflicts.With(i);
    if (to_remove.empty() ||
        (to_remove.size() <= removals_left &&
         conflicts.Without(to_remove).CanBeResolvedBy(removals_left - to_remove.size()))) {
      kept.push_back(i);
    } else {
      to_remove = {i};
    }
    for (const size_t update : to_remove) removed[update] = true;
    conflicts = conflicts.Without(to_remove);
    removals_left -= to_remove.size();
  }
  return kept;
}

}  // namespace

Result<Rule> MakeMda(StageContext& context) {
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

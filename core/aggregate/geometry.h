#pragma once

#include <vector>

#include "core/aggregate/updates.h"

// Measures the n x n matrices from which rules make their decisions.
namespace fedagg {

// Returns the squared distance between each pair of updates. Each distance is accurate to about six
// digits, however near or far the other updates are. It is +Inf if float64 overflows. Equal updates
// have exactly equal distances, so they tie.
Result<SymmetricMatrix> MeasureDistances(const Updates& updates);

// Inner products of the updates, for rules that do linear algebra. Products that are derived from
// distances would lose their digits when there is an outlier.
struct Geometry {
  std::vector<size_t> members;  // All updates except those so far away that they would overflow.
  // The inner products of the members, with the medoid as the origin. A minority of attackers
  // cannot pull the medoid away.
  SymmetricMatrix gram;
  // The position in `members` of the update with the smallest radius that holds a majority.
  size_t medoid;

  // Turns one value for each member into one value for each update. Other updates get zero.
  std::vector<double> PerUpdate(std::span<const double> values, size_t updates) const;
};
Result<Geometry> MeasureGeometry(const Updates& updates);

// Returns all updates in order of their distance from update `i`, which comes first. If distances
// tie, the earlier update comes first.
std::vector<size_t> NearestFirst(const SymmetricMatrix& distances, size_t i);

}  // namespace fedagg

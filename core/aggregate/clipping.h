#pragma once

#include <span>
#include <vector>

#include "core/aggregate/updates.h"

// Limits the distance of updates from a centre. Both a rule and two transforms do this.
namespace fedagg {

// The Euclidean distance of each update from `centre`.
Result<std::vector<double>> DistancesTo(const Updates& updates, const Mix& centre);

// Returns the updates. Each update that is further than `radius` from `centre` is moved towards the
// centre until it is at that distance. `distances` is the result of DistancesTo.
std::vector<Mix> Clipped(const Updates& updates, const Mix& centre,
                         std::span<const double> distances, double radius);

}  // namespace fedagg

#include "core/aggregate/clipping.h"

#include <cmath>

namespace fedagg {

Result<std::vector<double>> DistancesTo(const Updates& updates, const Mix& centre) {
  std::vector<double> distances = FEDAGG_TRY(updates.SquaredDistancesTo(centre));
  for (double& distance : distances) distance = std::sqrt(distance);
  return distances;
}

std::vector<Mix> Clipped(const Updates& updates, const Mix& centre,
                         std::span<const double> distances, double radius) {
  std::vector clipped(updates.vectors().begin(), updates.vectors().end());
  for (size_t i = 0; i < clipped.size(); ++i) {
    if (distances[i] > radius) clipped[i] = Towards(centre, clipped[i], radius / distances[i]);
  }
  return clipped;
}

}  // namespace fedagg

#pragma once

#include <vector>

#include "server/selection/candidate.h"

namespace fedagg {

// How long each client of a pool is expected to take for a fit. A client that has been timed is
// expected to take that time again. For other clients, the estimate comes from their hardware, and
// is scaled by the measured times of the timed clients.
struct FitTimeEstimates {
  // A client with no measured time and no known hardware gets the time of the `places`-th fastest
  // client, so that it has a chance to be chosen.
  static FitTimeEstimates Of(Pool pool, size_t places);

  std::vector<double> times;  // In the order of the pool. All are above zero.
  bool in_seconds = false;    // If false, no client has been timed, and only ratios are meaningful.
};

// Updates a client's time and utility from a usable answer to a fit, even if the answer was late.
void UpdateStats(ClientStats& stats, double seconds, int64_t examples, const ScalarMap& metrics);

}  // namespace fedagg

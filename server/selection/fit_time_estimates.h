#pragma once

#include <vector>

#include "server/selection/candidate.h"

namespace fedagg {

// How long each client of a pool should take over a fit. One that has been timed is expected to do
// as it did. For the rest, the guess from hardware is scaled by how such guesses have turned out.
struct FitTimeEstimates {
  // A client that is untimed and has told nothing is put level with the `places`-th fastest, so
  // that it gets its chance.
  static FitTimeEstimates Of(Pool pool, size_t places);

  std::vector<double> times;  // Above zero.
  bool in_seconds = false;    // Else nobody has been timed, and only their ratios mean anything.
};

// Learns from a usable answer to a fit, in time or not.
void Learn(ClientStats& track, double seconds, int64_t examples, const ScalarMap& metrics);

}  // namespace fedagg

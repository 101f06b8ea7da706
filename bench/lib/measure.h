#pragma once

#include <limits>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "core/aggregate/synthetic_updates.h"

namespace fedagg::bench {

inline constexpr double kNever = std::numeric_limits<double>::infinity();

// One rule of a benchmark.
struct BenchCase {
  std::string rule;
  Result<Pipeline> method;  // Or why it cannot run at this size.
  bool uses_reference;

  RawRound RoundOf(const SyntheticUpdates& workload) const;
};

struct RuleTiming {
  double seconds = kNever;
  std::optional<size_t> scratch_bytes;  // By how much the process grew, where the system tells.
};

// Each time is the best of its runs.
struct Timings {
  double read_seconds = kNever;   // To read every update once.
  double fma_seconds = kNever;    // For one multiply-add per value and pair of updates.
  std::vector<RuleTiming> rules;  // One per entrant.
};

// Times whole aggregations as the library does them, validation included. Floors and rules take
// turns, so that a machine whose speed drifts treats them alike.
Result<Timings> Measure(Backend& backend, const SyntheticUpdates& workload,
                        std::span<const BenchCase> entrants, size_t repeats);

}  // namespace fedagg::bench

#pragma once

#include <limits>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "core/aggregate/synthetic_updates.h"

namespace fedagg::bench {

inline constexpr double kNotMeasured = std::numeric_limits<double>::infinity();

// One rule of a benchmark.
struct BenchCase {
  std::string rule;
  Result<Pipeline> pipeline;  // An error if the rule cannot run at this size.
  bool uses_reference;

  RawRound RoundOf(const SyntheticUpdates& synthetic) const;
};

struct RuleTiming {
  double seconds = kNotMeasured;
  std::optional<size_t> scratch_bytes;  // How much the process grew, if the system reports it.
};

// Each time is the best of several runs.
struct Timings {
  double read_seconds = kNotMeasured;  // To read every update once.
  double fma_seconds = kNotMeasured;   // For one multiply-add per value and pair of updates.
  std::vector<RuleTiming> rules;       // One for each BenchCase.
};

// Times whole aggregations as the library runs them, including validation. The lower bounds and the
// rules are timed in turns, so that a drift in the machine's speed affects them equally.
Result<Timings> Measure(Backend& backend, const SyntheticUpdates& synthetic,
                        std::span<const BenchCase> cases, size_t repeats);

}  // namespace fedagg::bench

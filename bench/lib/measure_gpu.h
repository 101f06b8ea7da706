#pragma once

#include "bench/lib/measure.h"

namespace fedagg::bench {

// The best time of several runs, and the lower bound that the memory bandwidth sets.
struct GpuTime {
  double share() const { return floor_seconds / seconds; }

  double seconds = kNotMeasured;
  double floor_seconds = 0;
};

struct GpuRuleTiming {
  std::optional<GpuTime> resident;    // Updates and result on the device, if they fit.
  std::optional<GpuTime> in_tensors;  // The same, but split into the tensors of a state_dict.
  GpuTime with_copy;                  // A server's round, with every update in host memory.
  GpuTime last_update;                // The part of that round after the last update arrives.
};

struct GpuTimings {
  Bandwidth bandwidth;
  std::vector<GpuRuleTiming> rules;  // One for each BenchCase.
};

Result<GpuTimings> MeasureGpu(Backend& gpu, const SyntheticUpdates& synthetic,
                              std::span<const BenchCase> cases, size_t repeats);

}  // namespace fedagg::bench

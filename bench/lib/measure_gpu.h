#pragma once

#include "bench/lib/measure.h"

namespace fedagg::bench {

// The best time of some runs, and the least that the bytes it must move allow.
struct GpuTime {
  double share() const { return floor_seconds / seconds; }

  double seconds = kNever;
  double floor_seconds = 0;
};

struct GpuRuleTiming {
  std::optional<GpuTime> resident;    // Updates and result on the device, if they fit.
  std::optional<GpuTime> in_tensors;  // The same values, as the tensors of a state_dict.
  GpuTime with_copy;                  // A server's round, with every update in host memory.
  GpuTime last_update;                // The part of that from the last update on.
};

struct GpuTimings {
  Bandwidth bandwidth;
  std::vector<GpuRuleTiming> rules;  // One per entrant.
};

Result<GpuTimings> MeasureGpu(Backend& gpu, const SyntheticUpdates& workload,
                              std::span<const BenchCase> entrants, size_t repeats);

}  // namespace fedagg::bench

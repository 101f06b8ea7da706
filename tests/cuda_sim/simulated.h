#pragma once

#include <vector>

#include "cuda/cuda_backend.h"
#include "tests/cuda_sim/simulator.h"

namespace fedagg::sim {

inline constexpr std::array kSchedules = {Schedule::kOnlyWhatIsAwaited,
                                          Schedule::kOldestStreamFirst,
                                          Schedule::kNewestStreamFirst, Schedule::kRandom};

// These tiles are so small that most tests reuse both stream slots of each device several times.
inline constexpr TileLimits kSmallTiles{.input = 8192, .run_columns = 256};

inline Result<std::unique_ptr<Backend>> Open(const std::vector<int>& devices,
                                             TileLimits limits = kSmallTiles) {
  return cuda::OpenCudaBackend(devices, limits);
}

// Returns how much a count increases while `work` runs.
template <typename Work>
size_t CountIncrease(size_t Counts::* count, Work work) {
  const size_t before = counts().*count;
  work();
  return counts().*count - before;
}

}  // namespace fedagg::sim

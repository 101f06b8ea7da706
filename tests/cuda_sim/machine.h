#pragma once

#include <cuda_runtime_api.h>

#include <deque>
#include <functional>
#include <list>
#include <optional>

#include "tests/cuda_sim/memory.h"
#include "tests/cuda_sim/simulator.h"

// CUDA declares a stream as a pointer to this.
struct CUstream_st {  // NOLINT(readability-identifier-naming)
  std::deque<std::function<void()>> queued;
};

namespace fedagg::sim {

// The simulated device, shared by the stand-ins for the runtime and for cuBLAS.
struct Machine {
  static Machine& Get();

  void Queue(cudaStream_t stream, std::function<void()> work);
  void Wait(cudaStream_t stream);
  void WaitForAll();

  // Counts a call towards FailAfter.
  bool ShouldFail();

  Arena device;
  Arena pinned;
  std::list<CUstream_st> streams;  // Newest first.
  size_t blas_handles = 0;
  Schedule schedule = Schedule::kOnlyWhatIsAwaited;
  std::optional<size_t> calls_until_failure;
  bool failed = false;

 private:
  Machine() { device.SetLocked(true); }
  void CheckExists(cudaStream_t stream) const;
  void Run(CUstream_st& stream);
};

}  // namespace fedagg::sim

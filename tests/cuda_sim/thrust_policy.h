#pragma once

// Included ahead of a .cu file that uses Thrust, which then runs on the host. Thrust has no CUDA
// policy there, so this stands in for thrust::cuda::par(allocator).on(stream).

#define THRUST_DEVICE_SYSTEM THRUST_DEVICE_SYSTEM_CPP

#include <thrust/execution_policy.h>
#include <thrust/system_error.h>

#include "tests/cuda_sim/thrust_call.h"

namespace fedagg::sim {

struct ThrustPolicy : thrust::device_execution_policy<ThrustPolicy> {
  ThrustPolicy on(cudaStream_t stream) const {
    ThrustPolicy ready = *this;
    if (const cudaError_t error = BeginThrustCall(stream, scratch, kScratchBytes, ready.hold)) {
      throw thrust::system_error(error, thrust::generic_category());
    }
    return ready;
  }

  static constexpr size_t kScratchBytes = size_t{256} << 10;  // More than a reduction needs.
  const void* scratch = nullptr;
  std::shared_ptr<void> hold;
};

}  // namespace fedagg::sim

THRUST_NAMESPACE_BEGIN
namespace cuda {

template <typename Allocator>
fedagg::sim::ThrustPolicy par(Allocator& allocator) {
  return {.scratch = allocator.allocate(fedagg::sim::ThrustPolicy::kScratchBytes)};
}

}  // namespace cuda
THRUST_NAMESPACE_END

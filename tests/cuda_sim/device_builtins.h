#pragma once

// This header is included before each .cu file, so that an ordinary C++ compiler can build the file
// against NVIDIA's real headers. It defines only the built-ins that our kernels use. A use of any
// other built-in fails to compile.

#include <cuda_runtime.h>

#include <functional>
#include <tuple>
#include <type_traits>
#include <vector>

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming): CUDA's names.
#undef __shared__
#define __shared__ static  // Blocks run one at a time. As on a GPU, old values remain.
#undef __launch_bounds__
#define __launch_bounds__(...)
#define cudaLaunchKernelEx ::fedagg::sim::LaunchKernel

extern uint3 threadIdx;
extern uint3 blockIdx;
extern dim3 blockDim;
extern dim3 gridDim;

void __syncthreads();
void __syncwarp();
double __shfl_down_sync(unsigned lanes, double value, unsigned gap, int width);
double __shfl_xor_sync(unsigned lanes, double value, int mask);
inline unsigned __shfl_xor_sync(unsigned lanes, unsigned value, int mask) {
  return static_cast<unsigned>(__shfl_xor_sync(lanes, static_cast<double>(value), mask));
}
uint4 __ldg(const uint4* from);

// Only one thread runs at a time, so a plain update is atomic. The race test still reports two
// threads that add to the same value in no fixed order, because their sum would not be
// reproducible.
inline void atomicAdd(double* sum, double value) { *sum += value; }
void atomicMin(unsigned long long* minimum, unsigned long long value);
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)

namespace fedagg::sim {

// Returns the running block's dynamic shared memory. It has exactly the requested size, and starts
// filled with NaN.
void* SharedMemory();

// Queues `thread` to run once for each thread of the grid. Each of `pointers` must be null, or
// point to memory of the stream's device.
cudaError_t QueueKernel(const cudaLaunchConfig_t& config, const std::vector<const void*>& pointers,
                        std::function<void()> thread);

// Like the real launch, this copies the arguments at once.
template <typename... Parameters, typename... Arguments>
cudaError_t LaunchKernel(const cudaLaunchConfig_t* config, void (*kernel)(Parameters...),
                         Arguments... arguments) {
  static_assert((std::is_trivially_copyable_v<Parameters> && ...));
  std::vector<const void*> pointers;
  const auto note = [&]<typename T>([[maybe_unused]] T argument) {
    if constexpr (std::is_pointer_v<T>) pointers.push_back(argument);
  };
  (note(arguments), ...);
  return QueueKernel(*config, pointers, [kernel, copies = std::tuple<Parameters...>(arguments...)] {
    std::apply(kernel, copies);
  });
}

}  // namespace fedagg::sim

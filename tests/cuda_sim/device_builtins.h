#pragma once

// Included ahead of each .cu file, so that an ordinary C++ compiler can build it against NVIDIA's
// real headers. Built-ins that our kernels do not use are absent, and fail to compile.

#include <cuda_runtime.h>

#include <functional>
#include <tuple>
#include <type_traits>
#include <vector>

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming): CUDA's names.
#undef __shared__
#define __shared__ static  // Blocks run one at a time. As on a GPU, it starts with stale values.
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

// One thread runs at a time, so a plain update is atomic. The race test still reports two threads
// that add to one value in no fixed order, since their sum would not repeat.
inline void atomicAdd(double* sum, double value) { *sum += value; }
void atomicMin(unsigned long long* minimum, unsigned long long value);
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)

namespace fedagg::sim {

// The running block's dynamic shared memory: exactly as large as asked, and at first all NaN.
void* SharedMemory();

// Queues `thread` to run once for each thread of the grid. `pointers` must be null, or to the
// memory of the stream's device.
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

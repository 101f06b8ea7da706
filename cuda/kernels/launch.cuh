#pragma once

#include <cuda_runtime.h>

#include <cstddef>

namespace fedagg::cuda {

inline constexpr unsigned kWarpThreads = 32;
inline constexpr unsigned kBlockThreads = 128;

struct Grid {
  size_t blocks;
  unsigned threads = kBlockThreads;
  size_t shared_bytes = 0;  // At most 48 KiB, which every GPU allows by default.
};

constexpr size_t BlocksFor(size_t items, size_t per_block = kBlockThreads) {
  return (items + per_block - 1) / per_block;
}

// Launches a kernel. It avoids the <<< >>> syntax, which only nvcc accepts, because these files are
// also compiled for the simulator.
template <typename... Parameters, typename... Arguments>
cudaError_t Launch(cudaStream_t stream, Grid grid, void (*kernel)(Parameters...),
                   Arguments... arguments) {
  if (grid.blocks > INT32_MAX) return cudaErrorInvalidConfiguration;
  cudaLaunchConfig_t config{};
  config.gridDim = dim3(static_cast<unsigned>(grid.blocks));
  config.blockDim = dim3(grid.threads);
  config.dynamicSmemBytes = grid.shared_bytes;
  config.stream = stream;
  return cudaLaunchKernelEx(&config, kernel, arguments...);
}

// Returns this thread's index in the grid, which must have fewer than 2^32 threads.
__device__ inline unsigned ItemIndex() { return blockIdx.x * blockDim.x + threadIdx.x; }

// Returns the block's dynamic shared memory, whose size is Grid::shared_bytes.
template <typename T>
__device__ T* SharedMemory() {
#ifdef __CUDACC__
  extern __shared__ __align__(16) std::byte memory[];
  return reinterpret_cast<T*>(memory);
#else
  return static_cast<T*>(sim::SharedMemory());
#endif
}

// Sums `value` over kLanes neighbouring threads, which must all call this. Only the first of these
// threads gets the sum. kLanes must be a power of two, up to 32.
template <unsigned kLanes>
__device__ double SumOfLanes(double value) {
  const unsigned lanes = ~0U >> (32 - kLanes) << (threadIdx.x % 32 / kLanes * kLanes);
#pragma unroll
  for (unsigned gap = kLanes / 2; gap > 0; gap /= 2) {
    value += __shfl_down_sync(lanes, value, gap, kLanes);
  }
  return value;
}

}  // namespace fedagg::cuda

#pragma once

#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include <type_traits>

#include "cuda/kernels/kernels.h"

namespace fedagg::cuda {

inline constexpr unsigned kBlockThreads = 128;

// Rows of T are compared as Real<T>, and summed as double.
template <typename T>
using Real = std::conditional_t<std::is_same_v<T, double>, double, float>;

template <typename Function>
cudaError_t WithElementType(DType dtype, Function function) {
  if (dtype == DType::kF16) return function(__half{});
  if (dtype == DType::kF32) return function(float{});
  return function(double{});
}

// Not the <<< >>> syntax, which only nvcc reads: these files also compile for the simulator.
template <typename... Parameters, typename... Arguments>
cudaError_t LaunchBlocks(cudaStream_t stream, dim3 blocks, void (*kernel)(Parameters...),
                         Arguments... arguments) {
  cudaLaunchConfig_t config{};
  config.gridDim = blocks;
  config.blockDim = dim3(kBlockThreads);
  config.stream = stream;
  return cudaLaunchKernelEx(&config, kernel, arguments...);
}

// Starts at least `items` threads; each learns its own from ItemIndex.
template <typename Kernel, typename... Arguments>
cudaError_t LaunchItems(cudaStream_t stream, size_t items, Kernel kernel, Arguments... arguments) {
  const auto blocks = static_cast<unsigned>((items + kBlockThreads - 1) / kBlockThreads);
  return LaunchBlocks(stream, dim3(blocks), kernel, arguments...);
}

__device__ inline size_t ItemIndex() { return size_t{blockIdx.x} * blockDim.x + threadIdx.x; }

template <typename T>
__device__ Real<T> Widen(T value) {
  if constexpr (std::is_same_v<T, __half>) {
    return __half2float(value);
  } else {
    return value;
  }
}

// Rounds once, to nearest even.
template <typename T>
__device__ T Narrow(double value) {
  if constexpr (std::is_same_v<T, __half>) {
    return __double2half(value);
  } else {
    return static_cast<T>(value);
  }
}

template <typename T>
__device__ Real<T> At(const DeviceTile& tile, size_t row, size_t column) {
  return Widen(static_cast<const T*>(tile.values)[row * tile.pitch + column]);
}

}  // namespace fedagg::cuda

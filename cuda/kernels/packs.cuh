#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <array>
#include <cstring>
#include <type_traits>

#include "cuda/kernels/kernels.h"
#include "cuda/kernels/launch.cuh"

// Reading and writing rows. A thread takes 16 bytes of a row at a time, and its neighbours the
// next, so that a warp's load is one run of memory.
namespace fedagg::cuda {

// Rows of T are compared as Real<T>, and summed as double.
template <typename T>
using Real = std::conditional_t<std::is_same_v<T, double>, double, float>;

// Calls `function` with a value of the dtype. For the host and the device alike, which nvcc allows
// of a constexpr function whatever it calls.
template <typename Function>
constexpr auto WithElementType(DType dtype, Function function) {
  if (dtype == DType::kF16) return function(__half{});
  if (dtype == DType::kBF16) return function(__nv_bfloat16{});
  if (dtype == DType::kF32) return function(float{});
  return function(double{});
}

template <typename T>
inline constexpr unsigned kPackColumns = kPackBytes / sizeof(T);

// Values for the columns of one pack of T. The alignment lets them move as vectors.
template <typename Value, typename T = Value>
struct alignas(kPackBytes) Pack {
  __device__ Real<Value> operator[](unsigned k) const {
    return static_cast<Real<Value>>(values[k]);
  }

  std::array<Value, kPackColumns<T>> values;
};

// Reads one pack of columns from any row. Columns past the tile's last are zero.
template <typename T, bool kWhole>
struct PackReader {
  __device__ Pack<T> operator()(size_t row) const {
    const T* const from = static_cast<const T*>(tile.rows[row]) + column;
    Pack<T> pack;
    if constexpr (kWhole) {
      const uint4 bits = __ldg(reinterpret_cast<const uint4*>(from));
      std::memcpy(static_cast<void*>(&pack), &bits, sizeof pack);
    } else {
#pragma unroll
      for (unsigned k = 0; k < kPackColumns<T>; ++k) {
        pack.values[k] = column + k < tile.columns ? from[k] : T{};
      }
    }
    return pack;
  }

  // Calls use(row, pack) for every `step`th row from `first` up to `end`. Loads go out in batches,
  // as one at a time would leave the memory idle.
  template <unsigned kBatch, typename Index, typename Use>
  __device__ __forceinline__ void ForRows(Index first, Index end, Index step, Use use) const {
    constexpr unsigned kAtOnce = kWhole ? kBatch : 1;
#pragma unroll 1
    for (Index row = first; row < end; row += kAtOnce * step) {
      std::array<Pack<T>, kAtOnce> packs{};
#pragma unroll
      for (unsigned k = 0; k < kAtOnce; ++k) {
        if (row + k * step < end) packs[k] = (*this)(row + k * step);
      }
#pragma unroll
      for (unsigned k = 0; k < kAtOnce; ++k) {
        if (row + k * step < end) use(row + k * step, packs[k]);
      }
    }
  }

  const DeviceTile& tile;
  size_t column;
};

// Calls use(reader) for the pack that starts at `column`. The choice between vector and scalar
// loads is made here, once, and so stays out of the caller's loops.
template <typename T, typename Use>
__device__ __forceinline__ void WithReader(const DeviceTile& tile, size_t column, Use use) {
  if (tile.aligned && column + kPackColumns<T> <= tile.columns) {
    use(PackReader<T, true>{tile, column});
  } else {
    use(PackReader<T, false>{tile, column});
  }
}

// Once, to nearest even.
template <typename T>
__device__ T RoundTo(double value) {
  if constexpr (std::is_same_v<T, __half>) {
    return __double2half(value);
  } else if constexpr (std::is_same_v<T, __nv_bfloat16>) {
    return __double2bfloat16(value);
  } else {
    return static_cast<T>(value);
  }
}

__device__ inline void Store(double value, DeviceRow row, size_t column) {
  WithElementType(row.dtype,
                  [&]<typename T>(T) { static_cast<T*>(row.values)[column] = RoundTo<T>(value); });
}

// Writes the pack at `column` of a row of `columns`, or as much of it as belongs there.
template <typename T>
__device__ void StorePack(const Pack<T>& pack, T* row, size_t column, size_t columns) {
  if (reinterpret_cast<uintptr_t>(row) % kPackBytes == 0 && column + kPackColumns<T> <= columns) {
    *reinterpret_cast<Pack<T>*>(row + column) = pack;
    return;
  }
#pragma unroll
  for (unsigned k = 0; k < kPackColumns<T>; ++k) {
    if (column + k < columns) row[column + k] = pack.values[k];
  }
}

// The blocks that give each pack of `columns` a thread.
template <typename T>
constexpr size_t BlocksForPacks(size_t columns) {
  return BlocksFor(columns, size_t{kBlockThreads} * kPackColumns<T>);
}

}  // namespace fedagg::cuda

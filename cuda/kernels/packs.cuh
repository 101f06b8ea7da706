#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <array>
#include <cmath>
#include <cstring>
#include <type_traits>

#include "cuda/kernels/kernels.h"
#include "cuda/kernels/launch.cuh"

// Helpers that read and write rows. A thread takes a pack of 16 bytes from a row, and its
// neighbours take the following packs, so that a warp loads contiguous memory.
namespace fedagg::cuda {

// Rows of T are compared as Real<T>, and summed as double.
template <typename T>
using Real = std::conditional_t<std::is_same_v<T, double>, double, float>;

template <typename To, typename From>
__device__ __forceinline__ To BitCast(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  std::memcpy(static_cast<void*>(&to), &from, sizeof to);
  return to;
}

// Calls `function` with a value of the dtype. Both host and device code use this. It is constexpr
// because nvcc then allows both uses, whatever it calls.
template <typename Function>
constexpr auto WithElementType(DType dtype, Function function) {
  if (dtype == DType::kF16) return function(__half{});
  if (dtype == DType::kBF16) return function(__nv_bfloat16{});
  if (dtype == DType::kF32) return function(float{});
  return function(double{});
}

template <typename T>
inline constexpr unsigned kPackColumns = kPackBytes / sizeof(T);

// One Value for each column of a pack of T. The alignment allows vector loads and stores.
template <typename Value, typename T = Value>
struct alignas(kPackBytes) Pack {
  __device__ Real<Value> operator[](unsigned k) const {
    return static_cast<Real<Value>>(values[k]);
  }

  std::array<Value, kPackColumns<T>> values;
};

// A position in a tile, resolved to its segment and to a column in that segment. For a position in
// the gap after a segment, `column` is past the segment's last column.
struct ColumnRef {
  __device__ bool is_inside() const { return column < columns; }
  __device__ ColumnRef Plus(unsigned more) const {
    return {rows, columns, aligned, out, column + more};
  }

  // Returns the address of this column in a row that the kernel may also write.
  template <typename T>
  __device__ T* Writable(unsigned row) const {
    return static_cast<T*>(const_cast<void*>(rows[row])) + column;
  }

  const void* const* rows;
  unsigned columns;
  bool aligned;
  void* out;
  unsigned column;
};

// Finds the position's segment by binary search.
__device__ inline ColumnRef Locate(const DeviceTile& tile, unsigned position) {
  unsigned index = 0;
  for (unsigned left = tile.segment_count; left > 1;) {
    const unsigned half = left / 2;
    if (tile.segments[index + half].position <= position) index += half;
    left -= half;
  }
  const DeviceSegment& segment = tile.segments[index];
  return {tile.rows + size_t{index} * tile.count, segment.columns, segment.aligned != 0,
          segment.out, position - segment.position};
}

// Returns the first column of this thread's pack, in a grid with one thread for each pack of T.
template <typename T>
__device__ ColumnRef LocatePack(const DeviceTile& tile, unsigned block = blockIdx.x) {
  static_assert(kSegmentStep % (kBlockThreads * kPackColumns<T>) == 0);
  return Locate(tile, block * kBlockThreads * kPackColumns<T>).Plus(threadIdx.x * kPackColumns<T>);
}

// Reads one pack of columns from any row. Columns past the segment's last are zero.
template <typename T, bool kWhole>
struct PackReader {
  __device__ Pack<T> operator()(size_t row) const { return At(AddressIn(row)); }

  // In a batch of loads, get all the addresses before loading any values. Otherwise, waiting for a
  // later address would also wait for the values that were requested before it.
  __device__ const T* AddressIn(size_t row) const {
    return static_cast<const T*>(ref.rows[row]) + ref.column;
  }

  __device__ Pack<T> At(const T* from) const {
    Pack<T> pack;
    if constexpr (kWhole) {
      pack = BitCast<Pack<T>>(__ldg(reinterpret_cast<const uint4*>(from)));
    } else {
      const unsigned left = ref.is_inside() ? ref.columns - ref.column : 0;
#pragma unroll
      for (unsigned k = 0; k < kPackColumns<T>; ++k) pack.values[k] = k < left ? from[k] : T{};
    }
    return pack;
  }

  // Calls use(row, pack) for every kStep-th row from `row` up to `end`. Loads are issued in
  // batches, because single loads would leave the memory idle. Only the last batch checks the
  // bounds of each row.
  template <unsigned kBatch, unsigned kStep, typename Use>
  __device__ __forceinline__ void ForRows(unsigned row, unsigned end, Use use) const {
    constexpr unsigned kAtOnce = kWhole ? kBatch : 1;
#pragma unroll 1
    for (; row + (kAtOnce - 1) * kStep < end; row += kAtOnce * kStep) {
      ForBatch<kAtOnce, kStep>(row, kAtOnce, use);
    }
    if constexpr (kAtOnce > 1) {
      if (row < end) ForBatch<kAtOnce - 1, kStep>(row, (end - row - 1) / kStep + 1, use);
    }
  }

  template <unsigned kBatch, unsigned kStep, typename Use>
  __device__ __forceinline__ void ForBatch(unsigned first, unsigned count, Use use) const {
    // Past the last row, this loads the first row again. That is faster than a test for each load.
    std::array<const T*, kBatch> from;
#pragma unroll
    for (unsigned k = 0; k < kBatch; ++k) {
      from[k] = AddressIn(size_t{first} + (k < count ? k * kStep : 0));
    }
    std::array<Pack<T>, kBatch> packs;
#pragma unroll
    for (unsigned k = 0; k < kBatch; ++k) packs[k] = At(from[k]);
#pragma unroll
    for (unsigned k = 0; k < kBatch; ++k) {
      if (k < count) use(first + k * kStep, packs[k]);
    }
  }

  const ColumnRef& ref;
};

// Calls use(reader) for the pack that starts at `ref`. It chooses between vector and scalar loads
// once, so that the caller's loops do not contain that branch.
template <typename T, typename Use>
__device__ __forceinline__ void WithReader(const ColumnRef& ref, Use use) {
  if (ref.aligned && ref.column + kPackColumns<T> <= ref.columns) {
    use(PackReader<T, true>{ref});
  } else {
    use(PackReader<T, false>{ref});
  }
}

// Rounds once, to nearest even.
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

template <typename T>
__device__ void NoteIfNotFinite(T value, DeviceOutput out) {
  if (!std::isfinite(static_cast<Real<T>>(value))) *out.not_finite = 1;
}

template <typename T>
__device__ void StoreValue(T value, const ColumnRef& ref, DeviceOutput out) {
  static_cast<T*>(ref.out)[ref.column] = value;
  NoteIfNotFinite(value, out);
}

// Rounds a result to the output's dtype, and writes it.
__device__ inline void Store(double value, const ColumnRef& ref, DeviceOutput out) {
  WithElementType(out.dtype, [&]<typename T>(T) { StoreValue(RoundTo<T>(value), ref, out); });
}

// Writes the part of a pack of results that lies within the segment.
template <typename T>
__device__ void StorePack(const Pack<T>& pack, const ColumnRef& ref, DeviceOutput out) {
  if (reinterpret_cast<uintptr_t>(ref.out) % kPackBytes == 0 &&
      ref.column + kPackColumns<T> <= ref.columns) {
    *reinterpret_cast<Pack<T>*>(static_cast<T*>(ref.out) + ref.column) = pack;
#pragma unroll
    for (unsigned k = 0; k < kPackColumns<T>; ++k) NoteIfNotFinite(pack.values[k], out);
    return;
  }
#pragma unroll
  for (unsigned k = 0; k < kPackColumns<T>; ++k) {
    if (ref.Plus(k).is_inside()) StoreValue(pack.values[k], ref.Plus(k), out);
  }
}

// Returns the number of blocks for a grid with one thread for each pack of the tile.
template <typename T>
constexpr size_t BlocksForPacks(const DeviceTile& tile) {
  return BlocksFor(tile.positions, size_t{kBlockThreads} * kPackColumns<T>);
}

}  // namespace fedagg::cuda

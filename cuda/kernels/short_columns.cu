// Order statistics of few rows. A block stages some columns of every row. Each thread then sorts
// one column of keys in its registers.

#include <algorithm>

#include "cuda/kernels/window_mean.cuh"

namespace fedagg::cuda {
namespace {

// The number of threads in a block, which is also its number of key columns. It is chosen so that
// the staged keys fit in 32 KiB.
template <typename Key, unsigned kSize>
constexpr unsigned kWidth = kSize * sizeof(Key) <= 256 ? kBlockThreads : kBlockThreads / 2;

// One column of a block's staged keys, which are stored row by row.
template <typename Key, unsigned kPitch>
struct Column {
  __device__ Key& operator[](unsigned row) const { return top[size_t{row} * kPitch]; }

  Key* top;
};

// Stages the block's columns, and pads them with +Inf up to kSize rows.
template <typename Key, unsigned kSize>
__device__ __forceinline__ void Stage(const DeviceTile& tile, const ColumnRef& first, Key* staged) {
  using T = Element<Key>;
  constexpr unsigned kKeys = kWidth<Key, kSize>;
  constexpr unsigned kPacks = kKeys / kPackColumns<Key>;
  const unsigned n = tile.count;
  const Key infinity = Infinity<Key>(tile.dtype);
  for (unsigned row = n; row < kSize; ++row) staged[row * kKeys + threadIdx.x] = infinity;
  const unsigned pack = threadIdx.x % kPacks;
  WithReader<T>(first.Plus(pack * kPackColumns<T>), [&](auto read) {
    constexpr unsigned kStep = kKeys / kPacks;
    constexpr unsigned kBatch = std::min(kSize / kStep, 16U);
    read.template ForRows<kBatch, kStep>(
        threadIdx.x / kPacks, n, [&](unsigned row, const Pack<T>& values) {
          reinterpret_cast<Pack<Key>*>(staged)[row * kPacks + pack] = ToKeys(values, infinity);
        });
  });
  __syncthreads();
}

// Without the launch bounds, ptxas spills registers to fit more blocks on a multiprocessor.
template <typename Key, unsigned kSize>
__global__ void __launch_bounds__(kWidth<Key, kSize>, 1)
    ShortColumnsKernel(DeviceTile tile, WindowMean mean) {
  constexpr unsigned kKeys = kWidth<Key, kSize>;
  const ColumnRef first = Locate(tile, blockIdx.x * kKeys * kKeyColumns<Key>);
  if (!first.is_inside()) return;
  Stage<Key, kSize>(tile, first, SharedMemory<Key>());

  const ColumnRef ref = first.Plus(threadIdx.x * kKeyColumns<Key>);
  if (!ref.is_inside()) return;
  const Column<Key, kKeys> column{SharedMemory<Key>() + threadIdx.x};
  std::array<Key, kSize> keys;
#pragma unroll
  for (unsigned row = 0; row < kSize; ++row) keys[row] = column[row];
  Sort(keys);
#pragma unroll
  for (unsigned row = 0; row < kSize; ++row) column[row] = keys[row];
  mean.Write<1, Key>(column, tile, ref, 0);
}

// Launches the kernel with the smallest sorting network that fits the rows, starting from kSize.
template <typename Key, unsigned kSize = 8>
cudaError_t LaunchSmallest(cudaStream_t stream, DeviceTile tile, WindowMean mean) {
  if constexpr (kSize < kMaxShortRows<Key>) {
    if (tile.count > kSize) return LaunchSmallest<Key, 2 * kSize>(stream, tile, mean);
  }
  constexpr unsigned kKeys = kWidth<Key, kSize>;
  const Grid grid{BlocksFor(tile.positions, size_t{kKeys} * kKeyColumns<Key>), kKeys,
                  sizeof(Key) * kSize * kKeys};
  return Launch(stream, grid, ShortColumnsKernel<Key, kSize>, tile, mean);
}

}  // namespace

cudaError_t SortShortColumns(cudaStream_t stream, DeviceTile tile, WindowMean mean) {
  return WithKeyType(tile.dtype,
                     [&]<typename Key>(Key) { return LaunchSmallest<Key>(stream, tile, mean); });
}

}  // namespace fedagg::cuda

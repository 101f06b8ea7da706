// Order statistics of many rows. A block stages 32 bytes of every row. Each warp then sorts one
// column of keys with a bitonic network, in its registers and by shuffles.

#include <algorithm>
#include <bit>

#include "cuda/kernels/window_mean.cuh"

namespace fedagg::cuda {
namespace {

// The bytes staged from each row. This is the smallest unit that memory delivers.
constexpr unsigned kStagedBytes = 32;
constexpr unsigned kMaxKeysPerLane = 32;
constexpr size_t kMaxRowsInShared = size_t{kWarpThreads} * kMaxKeysPerLane;

template <typename Key>
constexpr unsigned kWarps = kStagedBytes / sizeof(Key);

// One column of staged keys. There is a gap after every 32 keys, so that all lanes can write their
// keys at the same time without bank conflicts.
template <typename Key>
struct Column {
  __device__ Key& operator[](unsigned row) const { return top[row + row / kWarpThreads]; }

  Key* top;
};

// The distance in keys from one column to the next. The extra four keys avoid bank conflicts during
// staging.
constexpr size_t PitchFor(size_t height) { return height + height / kWarpThreads + 4; }

// Stages the block's columns, and pads them with +Inf up to `height` rows.
template <typename Key>
__device__ __forceinline__ void Stage(const DeviceTile& tile, const ColumnRef& first,
                                      unsigned height, Key* staged) {
  using T = Element<Key>;
  constexpr unsigned kPacks = kStagedBytes / kPackBytes;
  constexpr unsigned kStep = kWarps<Key> * kWarpThreads / kPacks;
  const unsigned n = tile.count;
  const Key infinity = Infinity<Key>(tile.dtype);
  const unsigned pack = threadIdx.x % kPacks;
  const auto at = [&](unsigned row, unsigned k) -> Key& {
    return Column<Key>{staged + (pack * kPackColumns<Key> + k) * PitchFor(height)}[row];
  };
  WithReader<T>(first.Plus(pack * kPackColumns<T>), [&](auto read) {
    read.template ForRows<4, kStep>(threadIdx.x / kPacks, n,
                                    [&](unsigned row, const Pack<T>& values) {
                                      const Pack<Key> keys = ToKeys(values, infinity);
#pragma unroll
                                      for (unsigned k = 0; k < kPackColumns<Key>; ++k)
                                        at(row, k) = keys.values[k];
                                    });
  });
  for (unsigned row = n + threadIdx.x / kPacks; row < height; row += kStep) {
#pragma unroll
    for (unsigned k = 0; k < kPackColumns<Key>; ++k) at(row, k) = infinity;
  }
  __syncthreads();
}

// Swaps `offered` with the lane whose number is this lane's XOR `mask`. Then compares the received
// key with `own`. The lower lane keeps the smaller key, and the upper lane keeps the larger key.
template <typename Key>
__device__ __forceinline__ Key Exchange(Key own, Key offered, unsigned mask, bool is_lower) {
  using Bits = std::conditional_t<sizeof(Key) == 8, double, unsigned>;
  const auto other =
      BitCast<Key>(__shfl_xor_sync(~0U, BitCast<Bits>(offered), static_cast<int>(mask)));
  return is_lower ? Pick<true>(own, other) : Pick<false>(own, other);
}

// Sorts the keys of a whole warp. The first lane ends up with the smallest.
template <typename Key, size_t kKeys>
__device__ __forceinline__ void SortAcrossWarp(std::array<Key, kKeys>& keys, unsigned lane) {
  Sort(keys);
#pragma unroll 1
  for (unsigned sorted = 1; sorted < kWarpThreads; sorted *= 2) {
    // A merge starts by comparing the two runs from opposite ends.
#pragma unroll
    for (unsigned k = 0; k < kKeys / 2; ++k) {
      const Key front = keys[k];
      const Key back = keys[kKeys - 1 - k];
      keys[k] = Exchange(front, back, 2 * sorted - 1, (lane & sorted) == 0);
      keys[kKeys - 1 - k] = Exchange(back, front, 2 * sorted - 1, (lane & sorted) == 0);
    }
#pragma unroll 1
    for (unsigned gap = sorted / 2; gap > 0; gap /= 2) {
#pragma unroll
      for (unsigned k = 0; k < kKeys; ++k) {
        keys[k] = Exchange(keys[k], keys[k], gap, (lane & gap) == 0);
      }
    }
#pragma unroll
    for (unsigned gap = kKeys / 2; gap > 0; gap /= 2) {
#pragma unroll
      for (unsigned k = 0; k < kKeys; ++k) {
        if ((k & gap) == 0) Order(keys[k], keys[k | gap]);
      }
    }
  }
}

// Sorts each run of the column. A run has as many rows as the warp's registers hold.
template <unsigned kKeys, typename Key>
__device__ __forceinline__ void SortRuns(Column<Key> column, unsigned n, unsigned lane) {
#pragma unroll 1
  for (unsigned run = 0; run < n; run += kKeys * kWarpThreads) {
    Key* const own_keys = &column[run + lane * kKeys];
    std::array<Key, kKeys> keys;
#pragma unroll
    for (unsigned k = 0; k < kKeys; ++k) keys[k] = own_keys[k];
    SortAcrossWarp(keys, lane);
#pragma unroll
    for (unsigned k = 0; k < kKeys; ++k) own_keys[k] = keys[k];
  }
  __syncwarp();
}

// Does the steps of a merge that compare rows of different runs. Rows past the end act as +Inf.
template <typename Key>
__device__ void MergeAcrossRuns(Column<Key> column, unsigned n, unsigned sorted, unsigned lane) {
  for (unsigned gap = sorted; gap >= kMaxRowsInShared; gap /= 2) {
    const unsigned mask = gap == sorted ? 2 * gap - 1 : gap;
    for (unsigned row = lane; row < n; row += kWarpThreads) {
      const unsigned partner = row ^ mask;
      if (partner > row && partner < n) Order(column[row], column[partner]);
    }
    __syncwarp();
  }
}

// Only the largest kernel ever has more than one run.
template <unsigned kKeys, typename Key>
__device__ __forceinline__ void SortColumn(Column<Key> column, unsigned n, unsigned lane) {
  for (unsigned sorted = kKeys * kWarpThreads;; sorted *= 2) {
    SortRuns<kKeys>(column, n, lane);
    if (sorted >= n) return;
    if constexpr (kKeys == kMaxKeysPerLane) MergeAcrossRuns(column, n, sorted, lane);
  }
}

// Without the launch bounds, ptxas spills registers to fit more blocks on a multiprocessor.
template <typename Key, unsigned kKeys>
__global__ void __launch_bounds__(kWarps<Key>* kWarpThreads, 1)
    LongColumnsKernel(DeviceTile tile, unsigned height, WindowMean mean, Key* scratch) {
  constexpr unsigned kColumns = kWarps<Key> * kKeyColumns<Key>;
  Key* const staged = kKeys == kMaxKeysPerLane && scratch != nullptr
                          ? scratch + blockIdx.x * kWarps<Key> * PitchFor(height)
                          : SharedMemory<Key>();
  const unsigned warp = threadIdx.x / kWarpThreads;
  const unsigned lane = threadIdx.x % kWarpThreads;
  const Column<Key> column{staged + warp * PitchFor(height)};
  for (unsigned position = blockIdx.x * kColumns; position < tile.positions;
       position += gridDim.x * kColumns) {
    const ColumnRef first = Locate(tile, position);
    if (!first.is_inside()) continue;
    Stage(tile, first, height, staged);
    if (const ColumnRef ref = first.Plus(warp * kKeyColumns<Key>); ref.is_inside()) {
      SortColumn<kKeys>(column, tile.count, lane);
      mean.Write<kWarpThreads, Key>(column, tile, ref, lane);
    }
    __syncthreads();
  }
}

constexpr size_t HeightFor(size_t rows, size_t keys_per_lane) {
  return BlocksFor(rows, keys_per_lane * kWarpThreads) * keys_per_lane * kWarpThreads;
}

// Launches the smallest kernel that fits the rows, starting from kKeys keys per lane.
template <typename Key, unsigned kKeys = 8>
cudaError_t LaunchSmallest(cudaStream_t stream, DeviceTile tile, WindowMean mean,
                           DeviceScratch scratch) {
  if constexpr (kKeys < kMaxKeysPerLane) {
    if (tile.count > size_t{kKeys} * kWarpThreads) {
      return LaunchSmallest<Key, 2 * kKeys>(stream, tile, mean, scratch);
    }
  }
  const size_t height = HeightFor(tile.count, kKeys);
  const size_t per_block = SortingScratchPerBlock(tile.count);
  Grid grid{BlocksFor(tile.positions, size_t{kWarps<Key>} * kKeyColumns<Key>),
            kWarps<Key> * kWarpThreads};
  if (per_block > 0) {
    grid.blocks = std::min(grid.blocks, scratch.bytes / per_block);
  } else {
    grid.shared_bytes = PitchFor(height) * kStagedBytes;
  }
  return Launch(stream, grid, LongColumnsKernel<Key, kKeys>, tile, static_cast<unsigned>(height),
                mean, static_cast<Key*>(per_block > 0 ? scratch.memory : nullptr));
}

}  // namespace

size_t SortingScratchPerBlock(size_t rows) {
  return rows <= kMaxRowsInShared ? 0 : PitchFor(HeightFor(rows, kMaxKeysPerLane)) * kStagedBytes;
}

cudaError_t OrderedMean(cudaStream_t stream, DeviceTile tile, Window window, DeviceScratch scratch,
                        DeviceOutput out) {
  // The kernels count rows in 32 bits, and a merge doubles a count.
  if (tile.count > INT32_MAX / 2) return cudaErrorInvalidValue;
  const WindowMean mean{window, 1.0 / static_cast<double>(std::bit_ceil(window.count)), out};
  return WithKeyType(tile.dtype, [&]<typename Key>(Key) {
    return tile.count <= kMaxShortRows<Key> ? SortShortColumns(stream, tile, mean)
                                            : LaunchSmallest<Key>(stream, tile, mean, scratch);
  });
}

}  // namespace fedagg::cuda

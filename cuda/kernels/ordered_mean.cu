// Order statistics: one thread per column. Few rows are sorted in registers; more are searched.

#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <limits>
#include <utility>

#include "core/backend/sorting_network.h"
#include "cuda/kernels/common.cuh"

namespace fedagg::cuda {
namespace {

struct Window {
  size_t first;
  size_t last;
  double scale;  // A power of two, so exact, that keeps a sum of doubles from overflowing.
};

// The bounds undo the rounding of a sum of doubles.
__device__ double MeanOf(const Window& window, double scaled_sum, double lowest, double highest) {
  const auto count = static_cast<double>(window.last - window.first + 1);
  return fmin(fmax(scaled_sum / (count * window.scale), lowest), highest);
}

template <uint32_t kLow, uint32_t kHigh, typename R, size_t kSize>
__device__ __forceinline__ void Order(std::array<R, kSize>& values) {
  const R smaller = std::fmin(values[kLow], values[kHigh]);
  values[kHigh] = std::fmax(values[kLow], values[kHigh]);
  values[kLow] = smaller;
}

// Every index is a constant, or the values would leave the registers for local memory.
template <typename R, size_t kSize, size_t... kStep>
__device__ __forceinline__ void Sort(std::array<R, kSize>& values, std::index_sequence<kStep...>) {
  // A list, since compilers limit the length of a fold expression.
  [[maybe_unused]] const bool steps[] = {
      (Order<kSortingNetwork<kSize>[kStep].low, kSortingNetwork<kSize>[kStep].high>(values),
       true)...};
}

template <size_t kSize>
using SortSteps = std::make_index_sequence<kSortingNetwork<kSize>.size()>;

// Without the bounds, ptxas spills registers to fit more blocks on a multiprocessor.
template <typename T, size_t kSize>
__global__ void __launch_bounds__(kBlockThreads, 1)
    SortKernel(DeviceTile tile, Window window, T* out) {
  const size_t column = ItemIndex();
  if (column >= tile.columns) return;

  std::array<Real<T>, kSize> values;
#pragma unroll
  for (size_t row = 0; row < kSize; ++row) {
    values[row] =
        row < tile.rows ? At<T>(tile, row, column) : std::numeric_limits<Real<T>>::infinity();
  }
  Sort(values, SortSteps<kSize>());

  double sum = 0;
  Real<T> lowest = std::numeric_limits<Real<T>>::infinity();
  Real<T> highest = -lowest;
#pragma unroll
  for (size_t rank = 0; rank < kSize; ++rank) {
    if (rank < window.first || rank > window.last) continue;
    sum += window.scale * values[rank];
    lowest = std::fmin(lowest, values[rank]);
    highest = std::fmax(highest, values[rank]);
  }
  out[column] = Narrow<T>(MeanOf(window, sum, lowest, highest));
}

// Unsigned integers in the same order as the floats they stand for.
template <typename R>
struct Keys {
  using Key = std::conditional_t<sizeof(R) == 4, uint32_t, uint64_t>;
  static constexpr Key kTopBit = Key{1} << (8 * sizeof(Key) - 1);

  __device__ static Key Of(R value) {
    Key bits;
    memcpy(&bits, &value, sizeof bits);
    return (bits & kTopBit) != 0 ? ~bits : bits | kTopBit;
  }

  __device__ static R ValueOf(Key key) {
    const Key bits = (key & kTopBit) != 0 ? key & ~kTopBit : ~key;
    R value;
    memcpy(&value, &bits, sizeof value);
    return value;
  }
};

// Finds the window's two ends one bit at a time, by counting, and then sums what lies between.
template <typename T>
__global__ void SearchKernel(DeviceTile tile, Window window, T* out) {
  using K = Keys<Real<T>>;
  const size_t column = ItemIndex();
  if (column >= tile.columns) return;

  typename K::Key low = 0;
  typename K::Key high = 0;
  for (auto bit = K::kTopBit; bit != 0; bit >>= 1) {
    size_t below_low = 0;
    size_t below_high = 0;
    for (size_t row = 0; row < tile.rows; ++row) {
      const auto key = K::Of(At<T>(tile, row, column));
      below_low += key < (low | bit) ? 1 : 0;
      below_high += key < (high | bit) ? 1 : 0;
    }
    if (below_low <= window.first) low |= bit;
    if (below_high <= window.last) high |= bit;
  }

  // Copies of either end may lie partly outside the window, so they are counted, not summed.
  double sum = 0;
  size_t up_to_low = 0;
  size_t between = 0;
  for (size_t row = 0; row < tile.rows; ++row) {
    const Real<T> value = At<T>(tile, row, column);
    if (K::Of(value) <= low) {
      ++up_to_low;
    } else if (K::Of(value) < high) {
      ++between;
      sum += window.scale * value;
    }
  }
  const size_t end = window.last + 1;
  const size_t lows = (up_to_low < end ? up_to_low : end) - window.first;
  const size_t highs = end - window.first - lows - between;
  sum += window.scale * static_cast<double>(lows) * K::ValueOf(low);
  sum += window.scale * static_cast<double>(highs) * K::ValueOf(high);
  out[column] = Narrow<T>(MeanOf(window, sum, K::ValueOf(low), K::ValueOf(high)));
}

template <typename T>
auto KernelFor(size_t rows) -> void (*)(DeviceTile, Window, T*) {
  if (rows <= 8) return SortKernel<T, 8>;
  if (rows <= 16) return SortKernel<T, 16>;
  if (rows <= 32) return SortKernel<T, 32>;
  if (rows <= 64) return SortKernel<T, 64>;
  return SearchKernel<T>;
}

}  // namespace

cudaError_t OrderedMean(cudaStream_t stream, DeviceTile tile, size_t first, size_t count,
                        void* out) {
  const Window window{first, first + count - 1, 1.0 / static_cast<double>(std::bit_ceil(count))};
  return WithElementType(tile.dtype, [&]<typename T>(T) {
    return LaunchItems(stream, tile.columns, KernelFor<T>(tile.rows), tile, window,
                       static_cast<T*>(out));
  });
}

}  // namespace fedagg::cuda

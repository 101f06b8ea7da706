// Order statistics. A block stages some columns of every row, sorts each column, and averages its
// window. A short column is sorted by one thread, in registers; a long one by the block together.

#include <bit>
#include <cmath>
#include <limits>
#include <utility>

#include "core/backend/sorting_network.h"
#include "cuda/kernels/packs.cuh"

namespace fedagg::cuda {
namespace {

template <typename R>
constexpr R kInfinity = std::numeric_limits<R>::infinity();

// A thread has 255 registers, and a double takes two.
template <typename R>
constexpr unsigned kMostInRegisters = 512 / sizeof(R);

// One column of a block's staged values, which lie row after row.
template <typename R, unsigned kWidth>
struct Column {
  __device__ R& operator[](unsigned row) const { return top[row * kWidth]; }

  R* top;
};

// A network would lose a NaN, so it is staged as +Inf. Then whatever is not finite ends up first or
// last in its column. The rows that fill the block up to `height` are +Inf too.
template <typename R, unsigned kWidth>
__device__ __forceinline__ void Stage(const DeviceTile& tile, unsigned height, R* staged) {
  const auto n = static_cast<unsigned>(tile.count);
  for (unsigned place = n * kWidth + threadIdx.x; place < height * kWidth; place += blockDim.x) {
    staged[place] = kInfinity<R>;
  }
  WithElementType(tile.dtype, [&]<typename T>(T) {
    if constexpr (std::is_same_v<Real<T>, R>) {
      constexpr unsigned kPacks = kWidth / kPackColumns<T>;
      const unsigned offset = threadIdx.x % kPacks * kPackColumns<T>;
      const auto put = [&](unsigned row, const Pack<T>& pack) {
        Pack<R, T> sortable;
#pragma unroll
        for (unsigned k = 0; k < kPackColumns<T>; ++k) {
          sortable.values[k] = std::fmin(pack[k], kInfinity<R>);
        }
        *reinterpret_cast<Pack<R, T>*>(staged + row * kWidth + offset) = sortable;
      };
      WithReader<T>(tile, size_t{blockIdx.x} * kWidth + offset, [&](auto read) {
        read.template ForRows<8>(threadIdx.x / kPacks, n, blockDim.x / kPacks, put);
      });
    }
  });
  __syncthreads();
}

template <typename R>
__device__ __forceinline__ void Order(R& low, R& high) {
  const R smaller = std::fmin(low, high);
  high = std::fmax(low, high);
  low = smaller;
}

// Every index is a constant, or the values would leave the registers for local memory.
template <typename R, size_t kSize, size_t... kStep>
__device__ __forceinline__ void Sort(std::array<R, kSize>& values, std::index_sequence<kStep...>) {
  // A list, since compilers limit the length of a fold expression.
  [[maybe_unused]] const bool steps[] = {
      (Order(std::get<kSortingNetwork<kSize>[kStep].low>(values),
             std::get<kSortingNetwork<kSize>[kStep].high>(values)),
       true)...};
}

template <size_t kSize>
using SortSteps = std::make_index_sequence<kSortingNetwork<kSize>.size()>;

// Sorts the first kSize values of a column.
template <unsigned kSize, typename R, unsigned kWidth>
__device__ __forceinline__ void SortInRegisters(Column<R, kWidth> column) {
  std::array<R, kSize> values;
#pragma unroll
  for (unsigned row = 0; row < kSize; ++row) values[row] = column[row];
  Sort(values, SortSteps<kSize>());
#pragma unroll
  for (unsigned row = 0; row < kSize; ++row) column[row] = values[row];
}

// The window slides up while the value that would enter is nearer than the one that would leave.
template <typename R, unsigned kWidth>
__device__ unsigned NearestMedian(Column<R, kWidth> sorted, unsigned n, unsigned count) {
  unsigned first = 0;
  for (unsigned last = n - count; first < last;) {
    const unsigned middle = (first + last) / 2;
    if (sorted[middle + count] - sorted[n / 2] < sorted[(n - 1) / 2] - sorted[middle]) {
      first = middle + 1;
    } else {
      last = middle;
    }
  }
  return first;
}

struct Averaging {
  template <typename R, unsigned kWidth>
  __device__ void Write(Column<R, kWidth> sorted, unsigned n, size_t column) const {
    const auto count = static_cast<unsigned>(window.count);
    const unsigned first =
        window.kind == Window::kMiddle ? (n - count) / 2 : NearestMedian(sorted, n, count);
    double sum = 0;
    for (unsigned rank = first; rank < first + count; ++rank) sum += scale * sorted[rank];
    // The bounds undo the rounding of a sum of doubles.
    const double mean = std::fmin(std::fmax(sum / (scale * count), double{sorted[first]}),
                                  double{sorted[first + count - 1]});
    const bool finite = sorted[0] > -kInfinity<R> && sorted[n - 1] < kInfinity<R>;
    Store(finite ? mean : kInfinity<double>, out, column);
  }

  Window window;
  double scale;  // A power of two, so exact, that keeps a sum of doubles from overflowing.
  DeviceRow out;
};

// A thread per column, and as many as leave the block within 32 KiB.
template <typename R, unsigned kSize>
constexpr unsigned kShortWidth = kSize * sizeof(R) <= 256 ? kBlockThreads : kBlockThreads / 2;

// Without the bounds, ptxas spills registers to fit more blocks on a multiprocessor.
template <typename R, unsigned kSize>
__global__ void __launch_bounds__(kShortWidth<R, kSize>, 1)
    ShortColumnsKernel(DeviceTile tile, Averaging averaging) {
  constexpr unsigned kWidth = kShortWidth<R, kSize>;
  Stage<R, kWidth>(tile, kSize, SharedMemory<R>());
  if (ItemIndex() >= tile.columns) return;
  const Column<R, kWidth> column{SharedMemory<R>() + threadIdx.x};
  SortInRegisters<kSize>(column);
  averaging.Write(column, static_cast<unsigned>(tile.count), ItemIndex());
}

// Eight columns are a whole pack of any dtype, and a whole sector of float32.
constexpr unsigned kLongWidth = 8;
constexpr unsigned kLongThreads = 256;
constexpr unsigned kRun = 32;

constexpr size_t WholeRuns(size_t rows) { return BlocksFor(rows, kRun) * kRun; }

// A bitonic network, in which rows past the last act as +Inf. The steps within a run of 32 rows are
// left to registers, which saves most of the passes over memory.
template <typename R>
__device__ __forceinline__ void SortTogether(Column<R, kLongWidth> column, unsigned n) {
  constexpr unsigned kTeam = kLongThreads / kLongWidth;
  const unsigned member = threadIdx.x / kLongWidth;
  for (unsigned sorted = kRun;; sorted *= 2) {
    for (unsigned row = member * kRun; row < n; row += kTeam * kRun) {
      SortInRegisters<kRun>(Column<R, kLongWidth>{&column[row]});
    }
    __syncthreads();
    if (sorted >= n) return;
    for (unsigned gap = sorted; gap >= kRun; gap /= 2) {
      const unsigned mask = gap == sorted ? 2 * gap - 1 : gap;  // A merge starts from both ends.
      for (unsigned row = member; row < n; row += kTeam) {
        const unsigned partner = row ^ mask;
        if (partner > row && partner < n) Order(column[row], column[partner]);
      }
      __syncthreads();
    }
  }
}

template <typename R, bool kInScratch>
__global__ void __launch_bounds__(kLongThreads, 1)
    LongColumnsKernel(DeviceTile tile, Averaging averaging, R* scratch) {
  const auto height = static_cast<unsigned>(WholeRuns(tile.count));
  R* const staged =
      kInScratch ? scratch + size_t{blockIdx.x} * height * kLongWidth : SharedMemory<R>();
  Stage<R, kLongWidth>(tile, height, staged);
  const Column<R, kLongWidth> column{staged + threadIdx.x % kLongWidth};
  const auto n = static_cast<unsigned>(tile.count);
  SortTogether(column, n);
  const size_t index = size_t{blockIdx.x} * kLongWidth + threadIdx.x;
  if (threadIdx.x < kLongWidth && index < tile.columns) averaging.Write(column, n, index);
}

// Tries networks from kSize up.
template <typename R, unsigned kSize = 8>
cudaError_t SortAndAverage(cudaStream_t stream, DeviceTile tile, Averaging averaging, R* scratch) {
  if constexpr (kSize <= kMostInRegisters<R>) {
    if (tile.count > kSize) return SortAndAverage<R, 2 * kSize>(stream, tile, averaging, scratch);
    constexpr unsigned kWidth = kShortWidth<R, kSize>;
    const Grid grid{BlocksFor(tile.columns, kWidth), kWidth, sizeof(R) * kSize * kWidth};
    return Launch(stream, grid, ShortColumnsKernel<R, kSize>, tile, averaging);
  } else {
    Grid grid{BlocksFor(tile.columns, kLongWidth), kLongThreads};
    if (SortingScratchPerColumn(tile.dtype, tile.count) > 0) {
      return Launch(stream, grid, LongColumnsKernel<R, true>, tile, averaging, scratch);
    }
    grid.shared_bytes = WholeRuns(tile.count) * kLongWidth * sizeof(R);
    return Launch(stream, grid, LongColumnsKernel<R, false>, tile, averaging, nullptr);
  }
}

}  // namespace

size_t SortingScratchPerColumn(DType dtype, size_t rows) {
  const size_t bytes = WholeRuns(rows) * SizeOf(RealOf(dtype));
  return bytes * kLongWidth <= kMostSharedBytes ? 0 : bytes;
}

cudaError_t OrderedMean(cudaStream_t stream, DeviceTile tile, Window window, void* scratch,
                        DeviceRow out) {
  // Places within a block are 32-bit, which is faster. Those within a row are not.
  if (tile.count > INT32_MAX / kLongWidth) return cudaErrorInvalidValue;
  const Averaging averaging{window, 1.0 / static_cast<double>(std::bit_ceil(window.count)), out};
  return tile.dtype == DType::kF64
             ? SortAndAverage(stream, tile, averaging, static_cast<double*>(scratch))
             : SortAndAverage(stream, tile, averaging, static_cast<float*>(scratch));
}

}  // namespace fedagg::cuda

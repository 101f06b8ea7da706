// Products about a centre, in float64, in which no float32 value can overflow or cancel.

#include "cuda/kernels/packs.cuh"

namespace fedagg::cuda {
namespace {

// For few rows, writing the differences out for cuBLAS to read back would move five times the
// input. So a block keeps them in shared memory, and each thread sums a 4 x 8 patch of the matrix
// in registers. Eight threads share a patch, each with its own columns.
constexpr unsigned kPatchRows = 4;
constexpr unsigned kSide = 2 * kPatchRows;  // Two patches make a square.
constexpr unsigned kSquaresPerSide = kMostFusedGramRows / kSide;
constexpr unsigned kThreadsPerPatch = 8;
constexpr unsigned kFusedThreads = kSquaresPerSide * (kSquaresPerSide + 1) * kThreadsPerPatch;
static_assert(kFusedThreads == kFusedGramColumns, "so that rows of packs divide the block evenly");

// Puts the two patches of a square, which are read at once, in different banks.
constexpr unsigned kPitch = kFusedGramColumns + 2;

using Patch = std::array<std::array<double, kSide>, kPatchRows>;

// The order of columns does not matter to a sum, so they take the one that avoids bank conflicts.
template <typename T>
__device__ void StageDifferences(const DeviceTile& tile, size_t first_column, double* staged) {
  constexpr unsigned kPacks = kFusedGramColumns / kPackColumns<T>;
  const unsigned place = threadIdx.x % kPacks;
  const auto n = static_cast<unsigned>(tile.count - 1);
  WithReader<T>(tile, first_column + place * kPackColumns<T>, [&](auto read) {
    const Pack<T> centre = read(n);
    const auto put = [&](unsigned row, const Pack<T>& pack) {
#pragma unroll
      for (unsigned k = 0; k < kPackColumns<T>; ++k) {
        staged[row * kPitch + k * kPacks + place] = double{pack[k]} - centre[k];
      }
    };
    read.template ForRows<4>(threadIdx.x / kPacks, n, kFusedThreads / kPacks, put);
  });
}

__device__ __forceinline__ void AddProducts(const double* down, const double* across, Patch& sums) {
#pragma unroll 1
  for (unsigned column = threadIdx.x % kThreadsPerPatch; column < kFusedGramColumns;
       column += kThreadsPerPatch) {
    std::array<double, kPatchRows> values;
#pragma unroll
    for (unsigned i = 0; i < kPatchRows; ++i) values[i] = down[i * kPitch + column];
#pragma unroll
    for (unsigned j = 0; j < kSide; ++j) {
      const double other = across[j * kPitch + column];
#pragma unroll
      for (unsigned i = 0; i < kPatchRows; ++i) sums[i][j] += values[i] * other;
    }
  }
}

// Rows from n up to a whole square are never staged. Their products are rubbish, and are dropped.
template <typename T>
__global__ void __launch_bounds__(kFusedThreads, kFusedGramBlocksPerMultiprocessor)
    FusedGramKernel(DeviceTile tile, double* matrices) {
  auto* const staged = SharedMemory<double>();
  const auto n = static_cast<unsigned>(tile.count - 1);
  const unsigned patch = threadIdx.x / kThreadsPerPatch;
  unsigned top = 0;
  unsigned left = patch / 2 * kSide;
  while (left > top) left -= top += kSide;  // Squares are numbered along the rows of the triangle.
  top += patch % 2 * kPatchRows;

  Patch sums{};
  for (size_t column = blockIdx.x * kFusedGramColumns; column < tile.columns;
       column += gridDim.x * kFusedGramColumns) {
    StageDifferences<T>(tile, column, staged);
    __syncthreads();
    if (top < n) AddProducts(staged + size_t{top} * kPitch, staged + size_t{left} * kPitch, sums);
    __syncthreads();
  }

  double* const matrix = matrices + size_t{blockIdx.x} * n * n;
#pragma unroll
  for (unsigned i = 0; i < kPatchRows; ++i) {
#pragma unroll
    for (unsigned j = 0; j < kSide; ++j) {
      if (top + i >= n || left + j > top + i) continue;
      const double sum = SumOfLanes<kThreadsPerPatch>(sums[i][j]);
      if (threadIdx.x % kThreadsPerPatch == 0) matrix[(top + i) * n + left + j] = sum;
    }
  }
}

// A warp per row and part. Neighbours take different rows, and so find the centre in the cache.
template <typename T>
__global__ void NormsKernel(DeviceTile tile, size_t parts, double* squares) {
  const size_t n = tile.count - 1;
  const size_t warp = ItemIndex() / 32;
  if (warp >= n * parts) return;
  const size_t row = warp % n;
  double sum = 0;
  for (size_t column = (warp / n * 32 + threadIdx.x % 32) * kPackColumns<T>; column < tile.columns;
       column += parts * 32 * kPackColumns<T>) {
    WithReader<T>(tile, column, [&](auto read) {
      const Pack<T> pack = read(row);
      const Pack<T> centre = read(n);
#pragma unroll
      for (unsigned k = 0; k < kPackColumns<T>; ++k) {
        const double difference = double{pack[k]} - centre[k];
        sum += difference * difference;
      }
    });
  }
  sum = SumOfLanes<32>(sum);
  if (threadIdx.x % 32 == 0) squares[warp] = sum;
}

// A block takes so many rows, or many rows of few columns would make too few blocks.
constexpr size_t kCentredRows = 16;

template <typename T>
__global__ void CentreKernel(DeviceTile tile, size_t width, double* centred) {
  const size_t n = tile.count - 1;
  const size_t groups = BlocksFor(n, kCentredRows);
  const size_t first = blockIdx.x % groups * kCentredRows;
  const size_t column = (blockIdx.x / groups * kBlockThreads + threadIdx.x) * kPackColumns<T>;
  if (column >= width) return;
  WithReader<T>(tile, column, [&](auto read) {
    const Pack<T> centre = read(n);
    const auto put = [&](size_t row, const Pack<T>& pack) {
      Pack<double, T> differences;
#pragma unroll
      for (unsigned k = 0; k < kPackColumns<T>; ++k) {
        differences.values[k] = double{pack[k]} - centre[k];
      }
      *reinterpret_cast<Pack<double, T>*>(centred + row * width + column) = differences;
    };
    read.template ForRows<4, size_t>(first, first + kCentredRows < n ? first + kCentredRows : n, 1,
                                     put);
  });
}

__device__ double SumOfParts(const double* values, size_t entries, size_t parts) {
  double sum = 0;
#pragma unroll 8
  for (size_t part = 0; part < parts; ++part) sum += values[part * entries];
  return sum;
}

__global__ void AddPartsKernel(const double* values, size_t entries, size_t parts, double* totals) {
  const size_t entry = ItemIndex();
  if (entry < entries) totals[entry] += SumOfParts(values + entry, entries, parts);
}

__global__ void AddTrianglesKernel(const double* matrices, size_t n, size_t parts, double* totals) {
  const size_t i = ItemIndex() / n;
  const size_t j = ItemIndex() % n;
  if (i >= n || j > i) return;
  totals[i * (i + 1) / 2 + j] += SumOfParts(matrices + ItemIndex(), n * n, parts);
}

}  // namespace

cudaError_t FusedGram(cudaStream_t stream, DeviceTile tile, size_t parts, double* matrices) {
  const size_t rows = BlocksFor(tile.count - 1, kSide) * kSide;
  const Grid grid{parts, kFusedThreads, rows * kPitch * sizeof(double)};
  return WithElementType(tile.dtype, [&]<typename T>(T) {
    return Launch(stream, grid, FusedGramKernel<T>, tile, matrices);
  });
}

cudaError_t Norms(cudaStream_t stream, DeviceTile tile, size_t parts, double* squares) {
  return WithElementType(tile.dtype, [&]<typename T>(T) {
    return Launch(stream, {BlocksFor((tile.count - 1) * parts * 32)}, NormsKernel<T>, tile, parts,
                  squares);
  });
}

cudaError_t Centre(cudaStream_t stream, DeviceTile tile, size_t width, double* centred) {
  return WithElementType(tile.dtype, [&]<typename T>(T) {
    const Grid grid{BlocksFor(tile.count - 1, kCentredRows) * BlocksForPacks<T>(width)};
    return Launch(stream, grid, CentreKernel<T>, tile, width, centred);
  });
}

cudaError_t AddParts(cudaStream_t stream, const double* values, size_t entries, size_t parts,
                     double* totals) {
  return Launch(stream, {BlocksFor(entries)}, AddPartsKernel, values, entries, parts, totals);
}

cudaError_t AddTriangles(cudaStream_t stream, const double* matrices, size_t n, size_t parts,
                         double* totals) {
  return Launch(stream, {BlocksFor(n * n)}, AddTrianglesKernel, matrices, n, parts, totals);
}

}  // namespace fedagg::cuda

// The two ends of a distance computation whose middle, the Gram matrix, is cuBLAS's.

#include <cfloat>

#include "cuda/kernels/common.cuh"

namespace fedagg::cuda {
namespace {

// |a|^2 + |b|^2 - 2ab is believed only if it is at least this share of |a|^2 + |b|^2. A chunk has
// some thousands of columns, so its float64 dot products are good to 1e-12, and the distance to
// 1e-7.
constexpr double kLeastUncancelled = 1e-5;

// How many blocks share the pairs of one row.
constexpr unsigned kBlocksPerRow = 4;

template <typename T>
__global__ void CentreKernel(DeviceTile tile, const T* centre, size_t width, double* centred) {
  const size_t column = ItemIndex();
  if (column >= width) return;
  const bool padding = column >= tile.columns;
  const double origin = padding ? 0 : Widen(centre[column]);
  for (size_t row = 0; row < tile.rows; ++row) {
    centred[row * width + column] = padding ? 0 : At<T>(tile, row, column) - origin;
  }
}

// Leaves the sum of the chunks in the first.
__global__ void SumChunksKernel(double* grams, size_t entries, size_t chunks) {
  const size_t entry = ItemIndex();
  if (entry >= entries) return;
  double sum = 0;
  for (size_t chunk = 0; chunk < chunks; ++chunk) sum += grams[chunk * entries + entry];
  grams[entry] = sum;
}

// Every thread of the block calls this. Only thread 0 gets the sum.
__device__ double BlockSum(double value) {
  __shared__ double partial[kBlockThreads];
  partial[threadIdx.x] = value;
  for (unsigned half = kBlockThreads / 2; half > 0; half /= 2) {
    __syncthreads();
    if (threadIdx.x < half) partial[threadIdx.x] += partial[threadIdx.x + half];
  }
  const double sum = partial[threadIdx.x];
  __syncthreads();  // The next call must not overwrite what thread 0 is still reading.
  return sum;
}

// A whole block takes each pair, so that it can measure the pair directly if the Gram matrix
// cancelled or overflowed. All its threads read the same entries, and so take the same branch.
template <typename T>
__global__ void DistanceKernel(DeviceTile tile, const double* gram, double* totals) {
  const size_t n = tile.rows;
  const size_t i = blockIdx.x;
  for (size_t j = blockIdx.y; j < i; j += gridDim.y) {
    const double norms = gram[i * n + i] + gram[j * n + j];
    double distance = norms - 2 * gram[i * n + j];
    const bool believed = distance >= kLeastUncancelled * norms && distance <= DBL_MAX;
    if (!believed) {
      double sum = 0;
      for (size_t column = threadIdx.x; column < tile.columns; column += blockDim.x) {
        const double difference = double{At<T>(tile, i, column)} - At<T>(tile, j, column);
        sum += difference * difference;
      }
      distance = BlockSum(sum);
    }
    if (threadIdx.x == 0) totals[i * n + j] += distance;
  }
}

}  // namespace

cudaError_t Centre(cudaStream_t stream, DeviceTile tile, const void* centre, size_t width,
                   double* centred) {
  return WithElementType(tile.dtype, [&]<typename T>(T) {
    return LaunchItems(stream, width, CentreKernel<T>, tile, static_cast<const T*>(centre), width,
                       centred);
  });
}

cudaError_t AddDistances(cudaStream_t stream, DeviceTile tile, double* grams, size_t chunks,
                         double* totals) {
  const size_t entries = tile.rows * tile.rows;
  const cudaError_t error = LaunchItems(stream, entries, SumChunksKernel, grams, entries, chunks);
  if (error != cudaSuccess) return error;
  return WithElementType(tile.dtype, [&]<typename T>(T) {
    return LaunchBlocks(stream, dim3(static_cast<unsigned>(tile.rows), kBlocksPerRow),
                        DistanceKernel<T>, tile, grams, totals);
  });
}

}  // namespace fedagg::cuda

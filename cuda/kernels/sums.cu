// Weighted sums: one thread per column, so that a warp reads each row contiguously.

#include "cuda/kernels/common.cuh"

namespace fedagg::cuda {
namespace {

template <typename T>
__global__ void CombineKernel(DeviceTile tile, const double* weights, double divisor, T* out) {
  const size_t column = ItemIndex();
  if (column >= tile.columns) return;
  double sum = 0;
  for (size_t row = 0; row < tile.rows; ++row) sum += weights[row] * At<T>(tile, row, column);
  out[column] = Narrow<T>(sum / divisor);
}

template <typename T>
__global__ void AccumulateKernel(DeviceTile tile, double weight, double* sums) {
  const size_t column = ItemIndex();
  if (column < tile.columns) sums[column] += weight * At<T>(tile, 0, column);
}

template <typename T>
__global__ void DivideKernel(const double* sums, size_t columns, double divisor, T* out) {
  const size_t column = ItemIndex();
  if (column < columns) out[column] = Narrow<T>(sums[column] / divisor);
}

}  // namespace

cudaError_t Combine(cudaStream_t stream, DeviceTile tile, const double* weights, double divisor,
                    void* out) {
  return WithElementType(tile.dtype, [&]<typename T>(T) {
    return LaunchItems(stream, tile.columns, CombineKernel<T>, tile, weights, divisor,
                       static_cast<T*>(out));
  });
}

cudaError_t Accumulate(cudaStream_t stream, DeviceTile tile, double weight, double* sums) {
  return WithElementType(tile.dtype, [&]<typename T>(T) {
    return LaunchItems(stream, tile.columns, AccumulateKernel<T>, tile, weight, sums);
  });
}

cudaError_t Divide(cudaStream_t stream, const double* sums, size_t columns, double divisor,
                   DType dtype, void* out) {
  return WithElementType(dtype, [&]<typename T>(T) {
    return LaunchItems(stream, columns, DivideKernel<T>, sums, columns, divisor,
                       static_cast<T*>(out));
  });
}

}  // namespace fedagg::cuda

// Weighted sums, in float64.

#include "cuda/kernels/packs.cuh"

namespace fedagg::cuda {
namespace {

template <typename T>
__device__ void AddWeighted(const Pack<T>& pack, double weight, Pack<double, T>& sums) {
#pragma unroll
  for (unsigned k = 0; k < kPackColumns<T>; ++k) sums.values[k] += weight * pack[k];
}

// Without the bounds, ptxas saves registers by putting off the loads of a batch.
template <typename T>
__global__ void __launch_bounds__(kBlockThreads, 4)
    CombineKernel(DeviceTile tile, const double* weights, double divisor, T* out) {
  const size_t column = ItemIndex() * kPackColumns<T>;
  if (column >= tile.columns) return;
  Pack<double, T> sums{};
  WithReader<T>(tile, column, [&](auto read) {
    read.template ForRows<8, size_t>(0, tile.count, 1, [&](size_t row, const Pack<T>& pack) {
      AddWeighted(pack, weights[row], sums);
    });
  });
  Pack<T> means;
#pragma unroll
  for (unsigned k = 0; k < kPackColumns<T>; ++k) means.values[k] = RoundTo<T>(sums[k] / divisor);
  StorePack(means, out, column, tile.columns);
}

template <typename T>
__global__ void AccumulateKernel(DeviceTile tile, double weight, double* sums) {
  const size_t column = ItemIndex() * kPackColumns<T>;
  if (column >= tile.columns) return;
  WithReader<T>(tile, column, [&](auto read) {
    const Pack<T> pack = read(0);
#pragma unroll
    for (unsigned k = 0; k < kPackColumns<T>; ++k) {
      if (column + k < tile.columns) sums[column + k] += weight * pack[k];
    }
  });
}

__global__ void DivideKernel(const double* sums, size_t columns, double divisor, DeviceRow out) {
  const size_t column = ItemIndex();
  if (column < columns) Store(sums[column] / divisor, out, column);
}

// Neighbouring blocks make different mixes of the same columns, which they then find in the cache.
template <typename T>
__global__ void MixKernel(DeviceTile tile, DeviceMixes mixes, size_t pitch, Real<T>* mixed) {
  const size_t mix = blockIdx.x % mixes.count;
  const size_t column = (blockIdx.x / mixes.count * kBlockThreads + threadIdx.x) * kPackColumns<T>;
  if (column >= tile.columns) return;
  Pack<double, T> sums{};
  WithReader<T>(tile, column, [&](auto read) {
    for (size_t k = mixes.starts[mix]; k < mixes.starts[mix + 1]; ++k) {
      AddWeighted(read(mixes.terms[k].row), mixes.terms[k].weight, sums);
    }
  });
  Pack<Real<T>, T> rounded;
#pragma unroll
  for (unsigned k = 0; k < kPackColumns<T>; ++k) rounded.values[k] = static_cast<Real<T>>(sums[k]);
  *reinterpret_cast<Pack<Real<T>, T>*>(mixed + mix * pitch + column) = rounded;
}

}  // namespace

cudaError_t Combine(cudaStream_t stream, DeviceTile tile, const double* weights, double divisor,
                    DeviceRow out) {
  return WithElementType(tile.dtype, [&]<typename T>(T) {
    return Launch(stream, {BlocksForPacks<T>(tile.columns)}, CombineKernel<T>, tile, weights,
                  divisor, static_cast<T*>(out.values));
  });
}

cudaError_t Accumulate(cudaStream_t stream, DeviceTile tile, double weight, double* sums) {
  return WithElementType(tile.dtype, [&]<typename T>(T) {
    return Launch(stream, {BlocksForPacks<T>(tile.columns)}, AccumulateKernel<T>, tile, weight,
                  sums);
  });
}

cudaError_t Divide(cudaStream_t stream, const double* sums, size_t columns, double divisor,
                   DeviceRow out) {
  return Launch(stream, {BlocksFor(columns)}, DivideKernel, sums, columns, divisor, out);
}

cudaError_t MixRows(cudaStream_t stream, DeviceTile tile, DeviceMixes mixes, size_t pitch,
                    void* mixed) {
  return WithElementType(tile.dtype, [&]<typename T>(T) {
    return Launch(stream, {mixes.count * BlocksForPacks<T>(tile.columns)}, MixKernel<T>, tile,
                  mixes, pitch, static_cast<Real<T>*>(mixed));
  });
}

}  // namespace fedagg::cuda

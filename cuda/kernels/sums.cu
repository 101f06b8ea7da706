// Weighted sums, in float64.

#include "cuda/kernels/packs.cuh"

namespace fedagg::cuda {
namespace {

template <typename To, typename From, typename T>
__device__ Pack<To, T> Converted(const Pack<From, T>& pack) {
  Pack<To, T> converted;
#pragma unroll
  for (unsigned k = 0; k < kPackColumns<T>; ++k) converted.values[k] = static_cast<To>(pack[k]);
  return converted;
}

template <typename Value, typename T>
__device__ void AddWeighted(const Pack<Value, T>& pack, double weight, Pack<double, T>& sums) {
#pragma unroll
  for (unsigned k = 0; k < kPackColumns<T>; ++k) sums.values[k] += weight * pack[k];
}

// Without the launch bounds, ptxas saves registers by delaying the loads of a batch.
template <typename T>
__global__ void __launch_bounds__(kBlockThreads, 4)
    CombineKernel(DeviceTile tile, const double* weights, double divisor, DeviceOutput out) {
  const ColumnRef ref = LocatePack<T>(tile);
  if (!ref.is_inside()) return;
  Pack<double, T> sums{};
  WithReader<T>(ref, [&](auto read) {
    read.template ForRows<8, 1>(0, tile.count, [&](unsigned row, const Pack<T>& pack) {
      AddWeighted(pack, weights[row], sums);
    });
  });
  Pack<T> means;
#pragma unroll
  for (unsigned k = 0; k < kPackColumns<T>; ++k) means.values[k] = RoundTo<T>(sums[k] / divisor);
  StorePack(means, ref, out);
}

template <typename T>
__global__ void AccumulateKernel(DeviceTile tile, double weight) {
  const ColumnRef ref = LocatePack<T>(tile);
  if (!ref.is_inside()) return;
  WithReader<T>(ref, [&](auto read) {
    const Pack<T> pack = read(0);
    auto* const sums = ref.Writable<double>(1);
#pragma unroll
    for (unsigned k = 0; k < kPackColumns<T>; ++k) {
      if (ref.Plus(k).is_inside()) sums[k] += weight * pack[k];
    }
  });
}

__global__ void DivideKernel(DeviceTile tile, double divisor, DeviceOutput out) {
  const ColumnRef ref = Locate(tile, ItemIndex());
  if (ref.is_inside()) Store(*ref.Writable<double>(0) / divisor, ref, out);
}

// Neighbouring blocks compute different groups from the same columns, so their loads hit the cache.
template <typename T>
__global__ void __launch_bounds__(kBlockThreads, 4)
    MixKernel(DeviceTile tile, DeviceMixes mixes, unsigned groups, size_t pitch) {
  const unsigned group = blockIdx.x % groups;
  const ColumnRef ref = LocatePack<T>(tile, blockIdx.x / groups);
  if (!ref.is_inside()) return;
  std::array<Pack<double, T>, kGroupMixes> sums{};
  WithReader<T>(ref, [&](auto read) {
    for (size_t k = mixes.starts[group]; k < mixes.starts[group + 1]; ++k) {
      const GroupTerm& term = mixes.terms[k];
      const Pack<double, T> values = Converted<double>(read(term.row));
#pragma unroll
      for (unsigned i = 0; i < kGroupMixes; ++i) {
        if ((term.used >> i & 1) != 0) AddWeighted(values, term.weights[i], sums[i]);
      }
    }
  });
#pragma unroll
  for (unsigned i = 0; i < kGroupMixes; ++i) {
    const unsigned mix = group * kGroupMixes + i;
    if (mix >= mixes.count) return;
    Real<T>* const row = static_cast<Real<T>*>(ref.out) + mix * pitch;
    *reinterpret_cast<Pack<Real<T>, T>*>(row + ref.column) = Converted<Real<T>>(sums[i]);
  }
}

}  // namespace

cudaError_t Combine(cudaStream_t stream, DeviceTile tile, const double* weights, double divisor,
                    DeviceOutput out) {
  return WithElementType(tile.dtype, [&]<typename T>(T) {
    return Launch(stream, {BlocksForPacks<T>(tile)}, CombineKernel<T>, tile, weights, divisor, out);
  });
}

cudaError_t Accumulate(cudaStream_t stream, DeviceTile tile, double weight) {
  return WithElementType(tile.dtype, [&]<typename T>(T) {
    return Launch(stream, {BlocksForPacks<T>(tile)}, AccumulateKernel<T>, tile, weight);
  });
}

cudaError_t Divide(cudaStream_t stream, DeviceTile tile, double divisor, DeviceOutput out) {
  return Launch(stream, {BlocksFor(tile.positions)}, DivideKernel, tile, divisor, out);
}

cudaError_t MixRows(cudaStream_t stream, DeviceTile tile, DeviceMixes mixes, size_t pitch) {
  const auto groups = static_cast<unsigned>(BlocksFor(mixes.count, kGroupMixes));
  return WithElementType(tile.dtype, [&]<typename T>(T) {
    return Launch(stream, {groups * BlocksForPacks<T>(tile)}, MixKernel<T>, tile, mixes, groups,
                  pitch);
  });
}

}  // namespace fedagg::cuda

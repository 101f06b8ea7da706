// Finds the first NaN or infinity.

#include "cuda/kernels/packs.cuh"

namespace fedagg::cuda {
namespace {

template <typename T>
__global__ void SearchKernel(DeviceTile tile, NotFiniteCode* code) {
  const ColumnRef ref = LocatePack<T>(tile);
  if (!ref.is_inside()) return;
  WithReader<T>(ref, [&](auto read) {
    const Pack<T> pack = read(0);
#pragma unroll
    for (unsigned k = 0; k < kPackColumns<T>; ++k) {
      if (std::isfinite(pack[k])) continue;
      atomicMin(code, NotFiniteCode{2} * (ItemIndex() * kPackColumns<T> + k) +
                          (std::isnan(pack[k]) ? 1 : 0));
      return;
    }
  });
}

}  // namespace

cudaError_t FindNotFinite(cudaStream_t stream, DeviceTile tile, NotFiniteCode* code) {
  return WithElementType(tile.dtype, [&]<typename T>(T) {
    return Launch(stream, {BlocksForPacks<T>(tile)}, SearchKernel<T>, tile, code);
  });
}

}  // namespace fedagg::cuda

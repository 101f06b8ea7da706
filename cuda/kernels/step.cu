// The server optimiser: one thread per column. Its loads are plain ones, as it may write in place.

#include "cuda/kernels/packs.cuh"

namespace fedagg::cuda {
namespace {

template <typename T>
__global__ void StepKernel(DeviceTile tile, StepSettings settings, MomentRows<Real<T>> before,
                           MomentRows<Real<T>> after, T* out) {
  const size_t column = ItemIndex();
  if (column >= tile.columns) return;
  const auto at = [&](size_t row) -> double {
    return static_cast<Real<T>>(static_cast<const T*>(tile.rows[row])[column]);
  };
  const double from = at(0);
  out[column] = RoundTo<T>(
      from + fedagg::Step(settings, at(1) - from, before.From(column), after.From(column)));
}

}  // namespace

cudaError_t Step(cudaStream_t stream, DeviceTile tile, const StepSettings& settings,
                 MomentRows<std::byte> before, MomentRows<std::byte> after, DeviceRow out) {
  return WithElementType(tile.dtype, [&]<typename T>(T) {
    return Launch(stream, {BlocksFor(tile.columns)}, StepKernel<T>, tile, settings,
                  before.As<Real<T>>(), after.As<Real<T>>(), static_cast<T*>(out.values));
  });
}

}  // namespace fedagg::cuda

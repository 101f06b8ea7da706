// The server optimiser, with one thread per column. It uses ordinary loads and not __ldg, because
// it may write in place.

#include "cuda/kernels/packs.cuh"

namespace fedagg::cuda {
namespace {

template <typename T>
__global__ void StepKernel(DeviceTile tile, StepSettings settings, DeviceOutput out) {
  const ColumnRef ref = Locate(tile, ItemIndex());
  if (!ref.is_inside()) return;
  const auto at = [&](size_t row) -> double {
    return static_cast<Real<T>>(static_cast<const T*>(ref.rows[row])[ref.column]);
  };
  const auto moments = [&](unsigned row) {
    using R = Real<T>;
    return row < tile.count ? MomentRows<R>{ref.Writable<R>(row), ref.Writable<R>(row + 1)}
                            : MomentRows<R>{};
  };
  const double from = at(0);
  const double step = fedagg::Step(settings, at(1) - from, moments(4), moments(2));
  StoreValue(RoundTo<T>(from + step), ref, out);
}

}  // namespace

cudaError_t Step(cudaStream_t stream, DeviceTile tile, const StepSettings& settings,
                 DeviceOutput out) {
  return WithElementType(tile.dtype, [&]<typename T>(T) {
    return Launch(stream, {BlocksFor(tile.positions)}, StepKernel<T>, tile, settings, out);
  });
}

}  // namespace fedagg::cuda

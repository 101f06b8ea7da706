// Highway compiles this file once per instruction set, each time into its own namespace.
#include "core/backend/cpu/kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/backend/cpu/kernels.cc"
#include <hwy/foreach_target.h>  // Must precede the kernels.

#include "core/backend/cpu/gram-inl.h"
#include "core/backend/cpu/order-inl.h"
#include "core/backend/cpu/running_sum-inl.h"
#include "core/backend/cpu/step-inl.h"
#include "core/backend/cpu/sums-inl.h"

HWY_BEFORE_NAMESPACE();
namespace fedagg::cpu::HWY_NAMESPACE {
namespace {

void Combine(const Rows& rows, const Mix& mix, double divisor, std::byte* out) {
  WriteMix(rows, mix, divisor, 0, rows.columns, rows.dtype, out);
}

void Gram(const MixedRows& rows, SymmetricMatrix& sums) {
  WithRealType(rows.source.dtype, [&]<typename R>(R) { GramKernel<R>(rows, sums).Run(); });
}

// Often only the centre is mixed. The other rows then need not be widened before they are read.
void Norms(const MixedRows& rows, std::span<double> sums) {
  const DType dtype = Tile::CommonDType(rows, sums.size());
  WithRealType(dtype, [&]<typename R>(R) {
    WithElementTypeOf<R>(dtype, [&]<typename T>(T) { AddNorms<R, T>(rows, dtype, sums); });
  });
}

void OrderedMean(const MixedRows& rows, const OrderPlan& plan, std::byte* out) {
  const DType dtype = Tile::CommonDType(rows, rows.count());
  WithElementType(dtype, [&]<typename T>(T) { WriteOrderedMeans<T>(rows, dtype, plan, out); });
}

void Step(const Rows& reference, const StepSettings& settings, MomentRows<std::byte> before,
          MomentRows<std::byte> after, std::byte* aggregate) {
  WithRealType(reference.dtype, [&]<typename R>(R) {
    StepRow(reference, settings, before.As<R>(), after.As<R>(), aggregate);
  });
}

Kernels KernelsOfTarget() {
  return {hwy::TargetName(HWY_TARGET),
          Combine,
          AddToRunningSum,
          NarrowRow,
          Gram,
          Norms,
          OrderedMean,
          Step};
}

}  // namespace
}  // namespace fedagg::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace fedagg::cpu {

HWY_EXPORT(KernelsOfTarget);

Kernels BestKernels() { return HWY_DYNAMIC_DISPATCH(KernelsOfTarget)(); }

}  // namespace fedagg::cpu
#endif

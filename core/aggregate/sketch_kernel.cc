// Highway compiles this file once per instruction set, each time into its own namespace.

#include "core/aggregate/sketch_kernel.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/aggregate/sketch_kernel.cc"
#include <hwy/foreach_target.h>  // Must precede the kernels.
#include <hwy/highway.h>

#include "core/backend/cpu/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace fedagg::cpu::HWY_NAMESPACE {
namespace {

void AddSignedDifferencesOfRow(DType dtype, const std::byte* values, const std::byte* origin,
                               const float* signs, std::span<double> sums) {
  WithElementType(dtype, [&]<typename T>(T) HWY_ATTR {
    const Doubles d;
    ForEachVector<kLanes<double>>(sums.size(), [&](size_t column, auto count) HWY_ATTR {
      const auto difference = hn::Sub(Widen(d, reinterpret_cast<const T*>(values) + column, count),
                                      Widen(d, reinterpret_cast<const T*>(origin) + column, count));
      const auto sum = Widen(d, &sums[column], count);
      Narrow(hn::MulAdd(Widen(d, signs + column, count), difference, sum), &sums[column], count);
    });
  });
}

}  // namespace
}  // namespace fedagg::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace fedagg::cpu {

HWY_EXPORT(AddSignedDifferencesOfRow);

void AddSignedDifferences(DType dtype, const std::byte* values, const std::byte* origin,
                          const float* signs, std::span<double> sums) {
  HWY_DYNAMIC_DISPATCH(AddSignedDifferencesOfRow)(dtype, values, origin, signs, sums);
}

}  // namespace fedagg::cpu
#endif

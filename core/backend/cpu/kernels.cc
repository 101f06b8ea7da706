// Highway compiles this file once per instruction set, each time into its own namespace.
#include "core/backend/cpu/kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/backend/cpu/kernels.cc"
#include <hwy/foreach_target.h>  // Must precede the kernels.

#include "core/backend/cpu/distances-inl.h"
#include "core/backend/cpu/order-inl.h"
#include "core/backend/cpu/sums-inl.h"

HWY_BEFORE_NAMESPACE();
namespace fedagg::cpu::HWY_NAMESPACE {
namespace {

std::string_view InstructionSet() { return hwy::TargetName(HWY_TARGET); }

void Combine(const Rows& rows, std::span<const double> weights, double divisor, std::byte* out) {
  WithElementType(rows.dtype, [&]<typename T>(T) {
    CombineAs(rows, weights, divisor, reinterpret_cast<T*>(out));
  });
}

void Accumulate(const Rows& rows, std::span<const double> weights, double* sums) {
  WithElementType(rows.dtype,
                  [&]<typename T>(T) { AccumulateTile<T>(rows, weights, 0, rows.columns, sums); });
}

void Divide(std::span<const double> sums, double divisor, DType dtype, std::byte* out) {
  WithElementType(dtype,
                  [&]<typename T>(T) { DivideAs(sums, divisor, reinterpret_cast<T*>(out)); });
}

void Distances(const Rows& rows, DistanceMatrix& sums) {
  WithElementType(rows.dtype, [&]<typename T>(T) { DistancesAs<T>(rows, sums); });
}

void OrderedMean(const Rows& rows, RankWindow window, std::span<const Comparator> merges,
                 std::byte* out) {
  WithElementType(rows.dtype, [&]<typename T>(T) {
    OrderedMeanAs(rows, window, merges, reinterpret_cast<T*>(out));
  });
}

}  // namespace
}  // namespace fedagg::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace fedagg::cpu {

HWY_EXPORT(InstructionSet);
HWY_EXPORT(Combine);
HWY_EXPORT(Accumulate);
HWY_EXPORT(Divide);
HWY_EXPORT(Distances);
HWY_EXPORT(OrderedMean);

std::string_view InstructionSet() { return HWY_DYNAMIC_DISPATCH(InstructionSet)(); }

void Combine(const Rows& rows, std::span<const double> weights, double divisor, std::byte* out) {
  HWY_DYNAMIC_DISPATCH(Combine)(rows, weights, divisor, out);
}

void Accumulate(const Rows& rows, std::span<const double> weights, double* sums) {
  HWY_DYNAMIC_DISPATCH(Accumulate)(rows, weights, sums);
}

void Divide(std::span<const double> sums, double divisor, DType dtype, std::byte* out) {
  HWY_DYNAMIC_DISPATCH(Divide)(sums, divisor, dtype, out);
}

void Distances(const Rows& rows, DistanceMatrix& sums) {
  HWY_DYNAMIC_DISPATCH(Distances)(rows, sums);
}

void OrderedMean(const Rows& rows, RankWindow window, std::span<const Comparator> merges,
                 std::byte* out) {
  HWY_DYNAMIC_DISPATCH(OrderedMean)(rows, window, merges, out);
}

}  // namespace fedagg::cpu
#endif

// Highway compiles this file once per instruction set, each time into its own namespace.

#include "core/aggregate/privacy/noise_kernel.h"

#include <numbers>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/aggregate/privacy/noise_kernel.cc"
#include <hwy/foreach_target.h>  // Must precede the kernels.
#include <hwy/highway.h>

#include <hwy/contrib/math/math-inl.h>

#include "core/backend/cpu/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace fedagg::cpu::HWY_NAMESPACE {
namespace {

// Returns values in (0, 1]. The bits become the fraction of a number in [1, 2).
auto UniformFrom(const uint64_t* bits) {
  const Doubles d;
  const hn::RebindToUnsigned<Doubles> words;
  const auto fraction = hn::BitCast(d, hn::ShiftRight<12>(hn::LoadU(words, bits)));
  return hn::Sub(hn::Set(d, 2.0), hn::Or(fraction, hn::Set(d, 1.0)));
}

void ToNormalPairs(std::span<const uint64_t> bits, std::span<double> out) {
  const Doubles d;
  const size_t half = out.size() / 2;
  for (size_t i = 0; i < half; i += hn::Lanes(d)) {
    const auto radius = hn::Sqrt(hn::Mul(hn::Set(d, -2.0), hn::Log(d, UniformFrom(&bits[i]))));
    const auto angle = hn::Mul(hn::Set(d, 2 * std::numbers::pi), UniformFrom(&bits[half + i]));
    hn::StoreU(hn::Mul(radius, hn::Cos(d, angle)), d, &out[i]);
    hn::StoreU(hn::Mul(radius, hn::Sin(d, angle)), d, &out[half + i]);
  }
}

void AddNoiseToRow(const double* normal, double deviation, double grid, std::span<double> values) {
  const Doubles d;
  ForEachVector<kLanes<double>>(values.size(), [&](size_t column, auto count) HWY_ATTR {
    const auto noised = hn::MulAdd(Widen(d, normal + column, count), hn::Set(d, deviation),
                                   Widen(d, &values[column], count));
    const auto steps = hn::Round(hn::Mul(noised, hn::Set(d, 1 / grid)));
    Narrow(hn::Mul(steps, hn::Set(d, grid)), &values[column], count);
  });
}

}  // namespace
}  // namespace fedagg::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace fedagg::cpu {

HWY_EXPORT(ToNormalPairs);
HWY_EXPORT(AddNoiseToRow);

void ToNormal(std::span<const uint64_t> bits, std::span<double> out) {
  HWY_DYNAMIC_DISPATCH(ToNormalPairs)(bits, out);
}

void AddNoiseOnGrid(const double* normal, double deviation, double grid, std::span<double> values) {
  HWY_DYNAMIC_DISPATCH(AddNoiseToRow)(normal, deviation, grid, values);
}

}  // namespace fedagg::cpu
#endif

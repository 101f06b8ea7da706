// Adds rows to float64 sums that are too many for the cache, so memory sets the speed.
//
// kernels.cc includes this once per instruction set, so it has no include guard.

#include <algorithm>
#include <array>
#include <span>

#include <hwy/cache_control.h>

#include "core/backend/cpu/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace fedagg::cpu::HWY_NAMESPACE {

// Adds kRows rows in one pass over the sums. It works on several parts of the columns at once,
// because the processor fetches several streams from memory faster than one stream.
template <size_t kRows, typename T>
HWY_NOINLINE void AddInOnePass(const std::byte* const* rows, const double* weights, bool from_zero,
                               std::span<double> sums) {
  constexpr size_t kParts = 4;
  constexpr size_t kStep = kLanes<double>;
  const Doubles d;
  std::array<const T*, kRows> from;
  std::array<Vector<double>, kRows> factors;
  for (size_t k = 0; k < kRows; ++k) {
    from[k] = reinterpret_cast<const T*>(rows[k]);
    factors[k] = hn::Set(d, weights[k]);
  }
  double* HWY_RESTRICT const to = sums.data();
  const auto add = [&](size_t column, size_t count) HWY_ATTR {
    auto sum = from_zero ? hn::Zero(d) : Widen(d, to + column, count);
    for (size_t k = 0; k < kRows; ++k) {
      sum = hn::MulAdd(factors[k], Widen(d, from[k] + column, count), sum);
    }
    // An ordinary store would first read the old sums from memory.
    if (from_zero && count == kStep) return hn::Stream(sum, d, to + column);
    Narrow(sum, to + column, count);
  };
  const size_t part = sums.size() / (kParts * kStep) * kStep;
  for (size_t column = 0; column < part; column += kStep) {
    HWY_UNROLL(4)
    for (size_t k = 0; k < kParts; ++k) add(k * part + column, kStep);
  }
  for (size_t column = kParts * part; column < sums.size(); column += kStep) {
    add(column, std::min(kStep, sums.size() - column));
  }
  if (from_zero) hwy::FlushStream();
}

inline void AddToRunningSum(const Rows& rows, std::span<const double> weights, bool from_zero,
                            std::span<double> sums) {
  WithElementType(rows.dtype, [&]<typename T>(T) HWY_ATTR {
    for (size_t i = 0; i < rows.count(); i += 2) {
      const auto add = i + 1 < rows.count() ? AddInOnePass<2, T> : AddInOnePass<1, T>;
      add(&rows.data[i], &weights[i], from_zero && i == 0, sums);
    }
  });
}

}  // namespace fedagg::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

// Weighted sums.
//
// kernels.cc includes this once per instruction set, so it has no include guard.

#include <algorithm>
#include <array>
#include <span>

#include "core/backend/cpu/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace fedagg::cpu::HWY_NAMESPACE {

template <size_t kRows, typename T>
HWY_INLINE void AccumulateRows(const std::byte* const* rows, const double* weights, size_t begin,
                               size_t columns, double* HWY_RESTRICT sums) {
  const Doubles d;
  std::array<const T*, kRows> from;
  std::array<hn::Vec<Doubles>, kRows> weight;
  for (size_t k = 0; k < kRows; ++k) {
    from[k] = reinterpret_cast<const T*>(rows[k]) + begin;
    weight[k] = hn::Set(d, weights[k]);
  }
  ForEachVector<kLanes<double>>(columns, [&](size_t column, auto count) HWY_ATTR {
    auto sum = Widen(d, sums + column, count);
    for (size_t k = 0; k < kRows; ++k) {
      sum = hn::MulAdd(weight[k], Widen(d, from[k] + column, count), sum);
    }
    Narrow(sum, sums + column, count);
  });
}

// Four rows at a time: enough streams to keep memory busy, few enough for the prefetcher.
template <typename T>
void AccumulateTile(const Rows& rows, std::span<const double> weights, size_t begin, size_t columns,
                    double* sums) {
  size_t i = 0;
  for (; i + 4 <= rows.count(); i += 4) {
    AccumulateRows<4, T>(&rows.data[i], &weights[i], begin, columns, sums);
  }
  for (; i < rows.count(); ++i) {
    AccumulateRows<1, T>(&rows.data[i], &weights[i], begin, columns, sums);
  }
}

template <typename T>
void DivideAs(std::span<const double> sums, double divisor, T* out) {
  const Doubles d;
  ForEachVector<kLanes<double>>(sums.size(), [&](size_t column, auto count) HWY_ATTR {
    Narrow(hn::Div(Widen(d, &sums[column], count), hn::Set(d, divisor)), out + column, count);
  });
}

template <typename T>
void CombineAs(const Rows& rows, std::span<const double> weights, double divisor, T* out) {
  HWY_ALIGN std::array<double, 2048> tile;  // Half of a typical first-level cache.
  for (size_t begin = 0; begin < rows.columns; begin += tile.size()) {
    const std::span sums = std::span(tile).first(std::min(tile.size(), rows.columns - begin));
    std::ranges::fill(sums, 0.0);
    AccumulateTile<T>(rows, weights, begin, sums.size(), sums.data());
    DivideAs(sums, divisor, out + begin);
  }
}

}  // namespace fedagg::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

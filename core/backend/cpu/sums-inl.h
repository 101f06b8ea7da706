// Weighted sums.

#if defined(FEDAGG_CPU_SUMS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef FEDAGG_CPU_SUMS_INL_H
#undef FEDAGG_CPU_SUMS_INL_H
#else
#define FEDAGG_CPU_SUMS_INL_H
#endif

#include <algorithm>
#include <array>
#include <span>

#include "core/backend/cpu/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace fedagg::cpu::HWY_NAMESPACE {

constexpr size_t kSumColumns = 2048;  // These sums fill half of a typical L1 cache.

// Adds kRows terms to `sums`, starting at term `first`.
template <size_t kRows, typename T>
HWY_INLINE void AddRows(const Rows& rows, std::span<const Term> terms, size_t first, size_t begin,
                        std::span<double> sums) {
  const Doubles d;
  std::array<const T*, kRows> from;
  std::array<Vector<double>, kRows> weight;
  for (size_t k = 0; k < kRows; ++k) {
    from[k] = reinterpret_cast<const T*>(rows.data[terms[first + k].row]) + begin;
    weight[k] = hn::Set(d, terms[first + k].weight);
  }

  // The rows to prefetch: the following rows, or the first rows of the next tile.
  std::array<uintptr_t, kRows> next;
  for (size_t k = 0, term = first + kRows; k < kRows; ++k, ++term) {
    const size_t column = term < terms.size() ? begin : begin + sums.size();
    next[k] = Address(rows.data[terms[term % terms.size()].row]) + column * sizeof(T);
  }
  double* HWY_RESTRICT const to = sums.data();
  ForEachVector<kLanes<double>>(sums.size(), [&](size_t column, auto count) HWY_ATTR {
    for (const uintptr_t row : next) PrefetchToL2(row + column * sizeof(T));
    auto sum = Widen(d, to + column, count);
    for (size_t k = 0; k < kRows; ++k) {
      sum = hn::MulAdd(weight[k], Widen(d, from[k] + column, count), sum);
    }
    Narrow(sum, to + column, count);
  });
}

// Computes sums += mix, starting at column `begin`. It reads four rows at a time, which keeps the
// memory busy but does not overload the prefetcher.
HWY_NOINLINE inline void AddMix(const Rows& rows, std::span<const Term> mix, size_t begin,
                                std::span<double> sums) {
  WithElementType(rows.dtype, [&]<typename T>(T) HWY_ATTR {
    size_t i = 0;
    for (; i + 4 <= mix.size(); i += 4) AddRows<4, T>(rows, mix, i, begin, sums);
    for (; i < mix.size(); ++i) AddRows<1, T>(rows, mix, i, begin, sums);
  });
}

// Computes columns `begin` to `end` of mix / divisor, and writes them as `dtype` to the start of
// `out`.
inline void WriteMix(const Rows& rows, std::span<const Term> mix, double divisor, size_t begin,
                     size_t end, DType dtype, std::byte* out) {
  HWY_ALIGN std::array<double, kSumColumns> tile;
  for (size_t column = begin; column < end; column += tile.size()) {
    const std::span sums = std::span(tile).first(std::min(tile.size(), end - column));
    std::ranges::fill(sums, 0.0);
    AddMix(rows, mix, column, sums);
    NarrowRow(sums, divisor, dtype, out + (column - begin) * SizeOf(dtype));
  }
}

}  // namespace fedagg::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif

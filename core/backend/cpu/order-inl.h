// Order statistics. One vector of columns is sorted at a time, a column in each lane. Rank r of it
// is kept at sorted + r * kLanes.
//
// kernels.cc includes this once per instruction set, so it has no include guard.

#include <algorithm>
#include <array>
#include <bit>
#include <span>

#include "core/backend/cpu/lanes-inl.h"
#include "core/backend/cpu/merge_plan.h"

HWY_BEFORE_NAMESPACE();
namespace fedagg::cpu::HWY_NAMESPACE {

constexpr size_t kPrefetchBytes = 256;

template <uint32_t kSortedRun, typename V, size_t kSize>
HWY_INLINE void Sort(std::array<V, kSize>& values) {
  HWY_UNROLL(256)
  for (const auto [low, high] : kSortingNetwork<kSize, kSortedRun>) {
    const V smaller = hn::Min(values[low], values[high]);
    values[high] = hn::Max(values[low], values[high]);
    values[low] = smaller;
  }
}

// The ranks that hold the median of a group, whatever share of its last block is filler.
constexpr RankWindow MiddleRanks(size_t height) {
  return {(height - kBlockRows) / 2, kBlockRows / 2 + 1};
}

// With kMiddleOnly just those ranks are written, and the compiler drops what they do not need.
template <size_t kRows, bool kMiddleOnly, typename R>
HWY_NOINLINE void SortGroup(const R* const* rows, size_t column, R* HWY_RESTRICT sorted) {
  const hn::ScalableTag<R> d;
  std::array<hn::Vec<decltype(d)>, kRows> values;
  HWY_UNROLL(32)
  for (size_t k = 0; k < kRows; ++k) {
    Prefetch(Address(rows[k] + column) + kPrefetchBytes);
    values[k] = hn::LoadU(d, rows[k] + column);
  }
  Sort<1>(values);
  constexpr RankWindow kWritten = kMiddleOnly ? MiddleRanks(kRows) : RankWindow{0, kRows};
  HWY_UNROLL(32)
  for (size_t k = kWritten.first; k < kWritten.first + kWritten.count; ++k) {
    hn::Store(values[k], d, sorted + k * kLanes<R>);
  }
}

template <typename R>
HWY_INLINE void MergeBlocks(R* low, R* high) {
  const hn::ScalableTag<R> d;
  const auto place = [&](size_t k) {
    return (k < kBlockRows ? low : high) + k % kBlockRows * kLanes<R>;
  };
  std::array<hn::Vec<decltype(d)>, 2 * kBlockRows> values;
  HWY_UNROLL(16)
  for (size_t k = 0; k < values.size(); ++k) values[k] = hn::Load(d, place(k));
  Sort<kBlockRows>(values);
  HWY_UNROLL(16)
  for (size_t k = 0; k < values.size(); ++k) hn::Store(values[k], d, place(k));
}

template <bool kMiddleOnly, typename R>
HWY_INLINE void SortColumns(std::span<const R* const> rows, size_t column,
                            std::span<const Comparator> merges, R* sorted) {
  static_assert(kGroupRows == 4 * kBlockRows);
  constexpr std::array kSortBlocks = {SortGroup<8, kMiddleOnly, R>, SortGroup<16, kMiddleOnly, R>,
                                      SortGroup<24, kMiddleOnly, R>, SortGroup<32, kMiddleOnly, R>};
  for (size_t first = 0; first < rows.size(); first += kGroupRows) {
    const size_t blocks = std::min(kGroupRows, rows.size() - first) / kBlockRows;
    kSortBlocks[blocks - 1](&rows[first], column, sorted + first * kLanes<R>);
  }
  constexpr size_t kBlock = kBlockRows * kLanes<R>;
  for (const auto [low, high] : merges) MergeBlocks(sorted + low * kBlock, sorted + high * kBlock);
}

// Scaling by a power of two is exact, and keeps a sum of doubles from overflowing.
template <typename T, typename Count>
HWY_INLINE void WriteMeans(const Real<T>* first, size_t ranks, double scale, T* out, Count count) {
  constexpr size_t kStep = kLanes<Real<T>>;
  const Doubles d;
  const Real<T>* last = first + (ranks - 1) * kStep;
  std::array<hn::Vec<Doubles>, kStep / kLanes<double>> sums;
  for (auto& sum : sums) sum = hn::Zero(d);
  for (const Real<T>* rank = first; rank <= last; rank += kStep) {
    for (size_t k = 0; k < sums.size(); ++k) {
      sums[k] = hn::MulAdd(Widen(d, rank + k * kLanes<double>), hn::Set(d, scale), sums[k]);
    }
  }
  ForEachVector<kLanes<double>>(count, [&](size_t lane, auto lanes) HWY_ATTR {
    auto mean =
        hn::Div(sums[lane / kLanes<double>], hn::Set(d, scale * static_cast<double>(ranks)));
    // Only doubles leave no spare digits to absorb the rounding of the sum.
    if constexpr (std::is_same_v<T, double>) {
      mean = hn::Clamp(mean, hn::Load(d, first), hn::Load(d, last));
    }
    Narrow(mean, out + lane, lanes);
  });
}

template <typename T>
void OrderedMeanAs(const Rows& rows, RankWindow window, std::span<const Comparator> merges,
                   T* out) {
  constexpr size_t kStep = kLanes<Real<T>>;
  const size_t height = RoundUp(rows.count(), kBlockRows);
  const auto sorted = AllocateScratch<Real<T>>(height * kStep);
  const RankWindow middle = MiddleRanks(height);
  const bool middle_only = height <= kGroupRows && window.first >= middle.first &&
                           window.first + window.count <= middle.first + middle.count;
  const double scale = 1.0 / static_cast<double>(std::bit_ceil(window.count));
  for (Tile<T> tile(rows, height, 128 * kStep); tile.Advance();) {
    ForEachVector<kStep>(tile.columns(), [&](size_t column, auto count) HWY_ATTR {
      if (middle_only) {
        SortColumns<true>(tile.rows(), column, {}, sorted.get());
      } else {
        SortColumns<false>(tile.rows(), column, merges, sorted.get());
      }
      WriteMeans(sorted.get() + window.first * kStep, window.count, scale,
                 out + tile.begin() + column, count);
    });
  }
}

}  // namespace fedagg::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

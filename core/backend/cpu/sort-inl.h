// Sorts one vector of columns at a time, a column in each lane.
//
// order-inl.h includes this once per instruction set, so it has no include guard.

#include <algorithm>
#include <array>
#include <span>
#include <vector>

#include "core/backend/cpu/keys-inl.h"
#include "core/backend/cpu/order_plan.h"
#include "core/base/buffer.h"

HWY_BEFORE_NAMESPACE();
namespace fedagg::cpu::HWY_NAMESPACE {

constexpr size_t kPrefetchBytes = 256;

template <uint32_t kSortedRun, typename V, size_t kSize, typename Between>
HWY_INLINE void Sort(std::array<V, kSize>& values, Between between) {
  constexpr auto& kNetwork = kSortingNetwork<kSize, kSortedRun>;
#ifndef __SANITIZE_ADDRESS__  // Unrolled and instrumented, the networks take many minutes to
                              // compile.
  HWY_UNROLL(256)
#endif
  for (size_t step = 0; step < kNetwork.size(); ++step) {
    between(step);
    const auto [low, high] = kNetwork[step];
    Order(values[low], values[high]);
  }
}

// Sorts kRows rows, and updates `check`, which starts at zero.
//
// A network of float comparisons can lose a NaN. So for floats, `check` is multiplied by every
// value, and stays zero only if all are finite. For integer keys, it becomes the largest
// magnitude's key.
template <size_t kRows, typename R>
HWY_NOINLINE void SortGroup(const std::byte* const* rows, size_t column, R* HWY_RESTRICT sorted,
                            R* HWY_RESTRICT check) {
  const hn::ScalableTag<R> d;
  std::array<Vector<R>, kRows> values;
  HWY_UNROLL(32)
  for (size_t k = 0; k < kRows; ++k) {
    values[k] = LoadKeys(reinterpret_cast<const R*>(rows[k]) + column);
  }
  if constexpr (std::is_floating_point_v<R>) {
    std::array<Vector<R>, 2> products = {hn::Zero(d), hn::Load(d, check)};
    HWY_UNROLL(32)
    for (size_t k = 0; k < kRows; ++k) products[k % 2] = hn::Mul(products[k % 2], values[k]);
    hn::Store(hn::Add(products[0], products[1]), d, check);
  }

  // The rows take turns to prefetch a cache line, and the prefetches are spread among the
  // comparisons. Issued all at once, they would fill the processor's queue and stall it. The lambda
  // must be inlined, because GCC removes a call that only prefetches.
  constexpr size_t kTurns = std::min(Buffer::kAlignment / sizeof(Vector<R>), kBlockRows);
  constexpr size_t kSpacing = kSortingNetwork<kRows>.size() / (kRows / kTurns);
  const std::byte* const* const rows_to_prefetch = rows + column / kLanes<R> % kTurns;
  Sort<1>(values, [&](size_t step) __attribute__((always_inline)) {
    const size_t row = step / kSpacing * kTurns;
    if (step % kSpacing == 0 && row < kRows)
      Prefetch(Address(rows_to_prefetch[row]) + column * sizeof(R) + kPrefetchBytes);
  });
  HWY_UNROLL(32)
  for (size_t k = 0; k < kRows; ++k) hn::Store(values[k], d, sorted + k * kLanes<R>);
  if constexpr (std::is_integral_v<R>) {
    const auto magnitude = hn::Max(values.back(), hn::Not(values.front()));
    hn::Store(hn::Max(hn::Load(d, check), magnitude), d, check);
  }
}

template <typename R>
HWY_INLINE void MergeBlocks(R* low, R* high) {
  const hn::ScalableTag<R> d;
  const auto address_of = [&](size_t k) {
    return (k < kBlockRows ? low : high) + k % kBlockRows * kLanes<R>;
  };
  std::array<Vector<R>, 2 * kBlockRows> values;
  HWY_UNROLL(16)
  for (size_t k = 0; k < values.size(); ++k) values[k] = hn::Load(d, address_of(k));
  Sort<kBlockRows>(values, [](size_t) {});
  HWY_UNROLL(16)
  for (size_t k = 0; k < values.size(); ++k) hn::Store(values[k], d, address_of(k));
}

// Some consecutive vectors in memory. Loops take this by value, because a store to a vector could
// change any object that they reach by reference, and the compiler would read that object again.
template <typename R>
struct Vectors {
  R* AddressOf(size_t i) const { return data + i * kLanes<R>; }
  HWY_INLINE Vector<R> operator[](size_t i) const {
    return hn::Load(hn::ScalableTag<R>(), AddressOf(i));
  }

  R* data;
  size_t size;
};

// Sorts a range of a tile's rows, and holds their keys in ascending order. Filler rows with the
// largest finite value pad the range to whole blocks.
template <typename R>
class SortedRun {
 public:
  SortedRun(const SortPlan& plan, size_t width, R largest)
      : plan_(plan),
        filler_(width, largest),
        rows_(RoundUp(plan.rows, kBlockRows), reinterpret_cast<const std::byte*>(filler_.data())),
        sorted_(AllocateScratch<R>((rows_.size() + 1) * kLanes<R>)) {}

  void SetRows(std::span<const std::byte* const> tile) {
    std::ranges::copy(tile.subspan(plan_.first_row, plan_.rows), rows_.begin());
  }

  // Sorts one vector of columns. Updates `check` as SortGroup does.
  HWY_INLINE void SortColumns(size_t column, R* check) {
    static_assert(kGroupRows == 4 * kBlockRows);
    constexpr std::array kSortBlocks = {SortGroup<8, R>, SortGroup<16, R>, SortGroup<24, R>,
                                        SortGroup<32, R>};
    for (size_t first = 0; first < rows_.size(); first += kGroupRows) {
      const size_t blocks = std::min(kGroupRows, rows_.size() - first) / kBlockRows;
      kSortBlocks[blocks - 1](&rows_[first], column, AddressOf(first), check);
    }
    for (const auto [low, high] : plan_.merges) {
      MergeBlocks(AddressOf(low * kBlockRows), AddressOf(high * kBlockRows));
    }
  }

  Vectors<R> sorted() const { return {sorted_.get(), plan_.rows}; }

 private:
  R* AddressOf(size_t rank) const { return sorted().AddressOf(rank); }

  const SortPlan& plan_;
  std::vector<R> filler_;
  std::vector<const std::byte*> rows_;
  Scratch<R> sorted_;
};

}  // namespace fedagg::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

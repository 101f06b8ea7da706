// Highway compiles this file once per instruction set, each time into its own namespace.
#include "core/backend/cpu/kernels.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <limits>
#include <new>
#include <type_traits>
#include <utility>
#include <vector>

#include "core/backend/cpu/merge_plan.h"
#include "core/base/buffer.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/backend/cpu/kernels.cc"
#include <hwy/foreach_target.h>  // Must precede highway.h.

#include <hwy/aligned_allocator.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace fedagg::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

// ---- Loading and storing ----

// Rows of T are compared and subtracted as Real<T>, and summed as double.
template <typename T>
using Real = std::conditional_t<std::is_same_v<T, double>, double, float>;
using Doubles = hn::ScalableTag<double>;

template <typename T>
constexpr size_t kLanes = hn::MaxLanes(hn::ScalableTag<T>());

template <typename Function>
void WithElementType(DType dtype, Function function) {
  FEDAGG_CHECK(IsFloat(dtype));
  if (dtype == DType::kF16) return function(hwy::float16_t{});
  if (dtype == DType::kF32) return function(float{});
  function(double{});
}

// One vector of D's type from `count` values of T, the same or narrower. Other lanes are zero, so
// the last columns of a row go through the same code as the rest.
template <typename D, typename T>
HWY_INLINE hn::Vec<D> Widen(D d, const T* from, size_t count = hn::MaxLanes(D())) {
  std::array<T, hn::MaxLanes(D())> padded;
  if (HWY_UNLIKELY(count < padded.size())) {
    padded.fill(T{});
    std::copy_n(from, count, padded.begin());
    from = padded.data();
  }
  const auto loaded = hn::LoadU(hn::Rebind<T, D>(), from);
  if constexpr (sizeof(T) == sizeof(hn::TFromD<D>)) {
    return loaded;
  } else if constexpr (2 * sizeof(T) == sizeof(hn::TFromD<D>)) {
    return hn::PromoteTo(d, loaded);
  } else {
    return hn::PromoteTo(d, hn::PromoteTo(hn::Rebind<float, D>(), loaded));
  }
}

// The nearest float16 values, still as doubles. Going through float would round twice, and some
// instruction sets truncate. Adding 2^42 times the value's binade pushes out the excess bits.
HWY_INLINE hn::Vec<Doubles> RoundToHalf(hn::Vec<Doubles> values) {
  const Doubles d;
  const auto binade = hn::And(values, hn::Set(d, std::numeric_limits<double>::infinity()));
  const auto shifter = hn::Mul(hn::Max(binade, hn::Set(d, 0x1p-14)), hn::Set(d, 0x1p42));
  return hn::CopySign(hn::Sub(hn::Add(hn::Abs(values), shifter), shifter), values);
}

// Stores the first `count` lanes as T, rounding once, to nearest even.
template <typename T>
HWY_INLINE void Narrow(hn::Vec<Doubles> values, T* to, size_t count) {
  const hn::Rebind<T, Doubles> d;
  std::array<T, kLanes<double>> partial;
  T* const target = HWY_LIKELY(count == partial.size()) ? to : partial.data();
  if constexpr (std::is_same_v<T, double>) {
    hn::StoreU(values, d, target);
  } else if constexpr (std::is_same_v<T, float>) {
    hn::StoreU(hn::DemoteTo(d, values), d, target);
  } else {
    const auto floats = hn::DemoteTo(hn::Rebind<float, Doubles>(), RoundToHalf(values));
    hn::StoreU(hn::DemoteTo(d, floats), d, target);
  }
  if (target != to) std::copy_n(target, count, to);
}

// Calls body(column, count) for each vector of columns. `count` is a constant but for the last.
template <size_t kStep, typename Body>
HWY_INLINE void ForEachVector(size_t columns, Body body) {
  size_t column = 0;
  for (; column + kStep <= columns; column += kStep) {
    body(column, std::integral_constant<size_t, kStep>());
  }
  if (column < columns) body(column, columns - column);
}

// Prefetches run past the end of a row, where they do no harm but a pointer may not point.
HWY_INLINE uintptr_t Address(const void* pointer) { return reinterpret_cast<uintptr_t>(pointer); }
HWY_INLINE void Prefetch(uintptr_t address) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  __builtin_prefetch(reinterpret_cast<const void*>(address));
}

template <typename T>
using Scratch = hwy::AlignedFreeUniquePtr<T[]>;

template <typename T>
Scratch<T> AllocateScratch(size_t count) {
  Scratch<T> scratch = hwy::AllocateAligned<T>(count);
  if (scratch == nullptr) throw std::bad_alloc();
  return scratch;
}

// A window that slides over the columns, and shows them as whole vectors of Real. Rows are read
// where they lie, unless they need widening or padding. Filler rows of +Inf make up the height.
template <typename T>
class Tile {
 public:
  using R = Real<T>;

  Tile(const Rows& source, size_t height, size_t width)
      : source_(source),
        width_(width),
        filler_(width, std::numeric_limits<R>::infinity()),
        rows_(height, filler_.data()) {}

  // Moves to the next columns, at first to the first. False if there are none left.
  bool Advance() {
    begin_ += columns_;
    columns_ = std::min(width_, source_.columns - begin_);
    const bool in_place = std::is_same_v<T, R> && columns_ % kLanes<R> == 0;
    for (size_t i = 0; i < source_.count(); ++i) {
      const T* from = reinterpret_cast<const T*>(source_.data[i]) + begin_;
      rows_[i] = in_place ? reinterpret_cast<const R*>(from) : Copy(i, from);
    }
    return columns_ > 0;
  }

  std::span<const R* const> rows() const { return rows_; }
  size_t begin() const { return begin_; }
  size_t columns() const { return columns_; }
  size_t width() const { return width_; }

  // Where the next tile of a row starts. There are too many rows for the hardware to prefetch.
  uintptr_t Upcoming(size_t row) const {
    return Address(source_.data[std::min(row, source_.count() - 1)]) +
           (begin_ + width_) * sizeof(T);
  }

 private:
  const R* Copy(size_t row, const T* from) {
    const hn::ScalableTag<R> d;
    const size_t pitch = width_ + Buffer::kAlignment / sizeof(R);  // Spreads rows over cache sets.
    if (copy_ == nullptr) copy_ = AllocateScratch<R>(source_.count() * pitch);
    R* const to = copy_.get() + row * pitch;
    ForEachVector<kLanes<R>>(columns_, [&](size_t column, auto count) HWY_ATTR {
      hn::Store(Widen(d, from + column, count), d, to + column);
    });
    return to;
  }

  Rows source_;
  size_t width_;
  std::vector<R> filler_;
  std::vector<const R*> rows_;
  Scratch<R> copy_;
  size_t begin_ = 0;
  size_t columns_ = 0;
};

// ---- Weighted sums ----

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

// ---- Pairwise distances ----

// The pairs that one pass over a tile measures, as positions in a short list of rows. Eight sums
// hide the latency of two FMA units, and leave room for their inputs in 16 registers.
struct Pair {
  size_t i;
  size_t j;
};
constexpr size_t kBandRows = 4;
constexpr auto kWithinBand = std::to_array<Pair>({{1, 0}, {2, 0}, {2, 1}, {3, 0}, {3, 1}, {3, 2}});
constexpr auto kBandToTwo =
    std::to_array<Pair>({{0, 4}, {0, 5}, {1, 4}, {1, 5}, {2, 4}, {2, 5}, {3, 4}, {3, 5}});

// Differences are taken directly: a Gram product would cancel when rows are nearly equal. Not
// inlined, so that the loop has every register to itself. Prefetches half a row from `ahead`.
template <const auto& kPairs, typename T, size_t kRows>
HWY_NOINLINE auto SumSquares(const std::array<const Real<T>*, kRows>& rows, size_t columns,
                             uintptr_t ahead) {
  const hn::ScalableTag<Real<T>> d;
  using V = hn::Vec<decltype(d)>;
  std::array<V, kPairs.size()> sums;
  sums.fill(hn::Zero(d));
  HWY_UNROLL(2)
  for (size_t column = 0; column < columns; column += kLanes<Real<T>>) {
    Prefetch(ahead + column * (sizeof(T) / 2));
    std::array<V, kRows> values;
    for (size_t k = 0; k < kRows; ++k) values[k] = hn::LoadU(d, rows[k] + column);
    HWY_UNROLL(8)
    for (size_t k = 0; k < kPairs.size(); ++k) {
      const V difference = hn::Sub(values[kPairs[k].i], values[kPairs[k].j]);
      sums[k] = hn::MulAdd(difference, difference, sums[k]);
    }
  }
  std::array<Real<T>, kPairs.size()> totals;
  HWY_UNROLL(8)
  for (size_t k = 0; k < kPairs.size(); ++k) totals[k] = hn::GetLane(hn::SumOfLanes(d, sums[k]));
  return totals;
}

// For a pair so far apart that its squares overflow float.
template <typename R>
HWY_NOINLINE double SumSquaresAsDouble(const R* a, const R* b, size_t columns) {
  const Doubles d;
  auto sum = hn::Zero(d);
  for (size_t column = 0; column < columns; column += kLanes<double>) {
    const auto difference = hn::Sub(Widen(d, a + column), Widen(d, b + column));
    sum = hn::MulAdd(difference, difference, sum);
  }
  return hn::GetLane(hn::SumOfLanes(d, sum));
}

// Successive passes prefetch the next tile between them, so that memory and arithmetic overlap.
template <const auto& kPairs, typename T, size_t kRows>
void MeasurePairs(const Tile<T>& tile, std::array<size_t, kRows> rows, size_t pass,
                  DistanceMatrix& sums) {
  std::array<const Real<T>*, kRows> from;
  for (size_t k = 0; k < kRows; ++k) from[k] = tile.rows()[rows[k]];
  const uintptr_t ahead = tile.Upcoming(pass / 2) + pass % 2 * tile.width() * sizeof(T) / 2;
  const auto squares = SumSquares<kPairs, T>(from, tile.columns(), ahead);
  HWY_UNROLL(8)
  for (size_t k = 0; k < kPairs.size(); ++k) {
    const auto [i, j] = kPairs[k];
    if (rows[i] >= sums.size()) continue;
    sums.Add(rows[i], rows[j],
             HWY_LIKELY(std::isfinite(squares[k]))
                 ? squares[k]
                 : SumSquaresAsDouble(from[i], from[j], tile.columns()));
  }
}

// A tile is summed as Real, in at most 128 steps per lane, and tiles are summed as double.
template <typename T>
void DistancesAs(const Rows& rows, DistanceMatrix& sums) {
  constexpr size_t kTileBytes = 128 << 10;  // This tile and the next fit in L2.
  constexpr size_t kVectorBytes = kLanes<Real<T>> * sizeof(Real<T>);
  const size_t height = RoundUp(rows.count(), kBandRows);
  const size_t steps = std::clamp<size_t>(kTileBytes / (height * kVectorBytes), 32, 128);
  for (Tile<T> tile(rows, height, steps * kLanes<Real<T>>); tile.Advance();) {
    size_t pass = 0;
    for (size_t top = 0; top < height; top += kBandRows) {
      MeasurePairs<kWithinBand>(tile, std::array{top, top + 1, top + 2, top + 3}, pass++, sums);
      for (size_t other = 0; other < top; other += 2) {
        MeasurePairs<kBandToTwo>(tile, std::array{top, top + 1, top + 2, top + 3, other, other + 1},
                                 pass++, sums);
      }
    }
  }
}

// ---- Order statistics ----
//
// One vector of columns is sorted at a time, a column in each lane. Rank r of it is kept at
// sorted + r * kLanes.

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

// ---- Entry points ----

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

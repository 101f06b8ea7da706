// Computes the mean of a window of each sorted column.
//
// kernels.cc includes this once per instruction set, so it has no include guard.

#include <array>
#include <bit>
#include <span>

#include "core/backend/cpu/sort-inl.h"
#include "core/backend/cpu/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace fedagg::cpu::HWY_NAMESPACE {

// Drops the k smallest and the k largest values of two sorted runs, without merging the runs. It
// pairs a[i] with b[k - 1 - i] for i < k. The smaller values of these pairs are the k smallest of
// all. The same holds for the largest values at the other end.
template <typename R>
HWY_INLINE void TrimHalves(const SortedRun<R>& a, const SortedRun<R>& b, size_t k,
                           R* HWY_RESTRICT kept) {
  const hn::ScalableTag<R> d;
  const auto keep = [&](Vector<R> value)
                        HWY_ATTR { hn::Store(value, d, std::exchange(kept, kept + kLanes<R>)); };
  for (size_t i = 0; i < k; ++i) {
    keep(hn::Max(a[i], b[k - 1 - i]));
    keep(hn::Min(a[a.size() - 1 - i], b[b.size() - k + i]));
  }
  for (size_t i = k; i + k < a.size(); ++i) keep(a[i]);
  for (size_t i = k; i + k < b.size(); ++i) keep(b[i]);
}

// Finds the middle values of two sorted runs. The pairing of TrimHalves splits all values into a
// lower and an upper half. `a` must be as long as `b`, or longer by one.
template <typename R>
HWY_INLINE void MiddleOfHalves(const SortedRun<R>& a, const SortedRun<R>& b, R* HWY_RESTRICT kept) {
  const hn::ScalableTag<R> d;
  auto below = hn::Min(a[0], b[b.size() - 1]);
  auto above = hn::Max(a[0], b[b.size() - 1]);
  for (size_t i = 1; i < b.size(); ++i) {
    below = hn::Max(below, hn::Min(a[i], b[b.size() - 1 - i]));
    above = hn::Min(above, hn::Max(a[i], b[b.size() - 1 - i]));
  }
  hn::Store(a.size() > b.size() ? hn::Min(above, a[b.size()]) : above, d, kept);
  hn::Store(below, d, kept + kLanes<R>);
}

// Moves the `count` values nearest to the median into the first `count` ranks. A window slides up
// while the value that would enter is nearer to the median than the value that would leave. The
// entering value overwrites the leaving value.
template <typename R>
HWY_INLINE void GatherNearestMedian(const SortedRun<R>& run, size_t count) {
  const auto lower_middle = run[(run.size() - 1) / 2];
  const auto upper_middle = run[run.size() / 2];
  for (size_t leaving = 0, slot = 0; leaving + count < run.size(); ++leaving) {
    const auto entering = run[leaving + count];
    const auto slides =
        hn::Lt(hn::Sub(entering, upper_middle), hn::Sub(lower_middle, run[leaving]));
    hn::Store(hn::IfThenElse(slides, entering, run[slot]), hn::ScalableTag<R>(),
              run.AddressOf(slot));
    if (++slot == count) slot = 0;
  }
}

// Writes the mean of `count` vectors. It also adds `check`, which is zero or NaN.
HWY_INLINE void WriteMean(const float* values, size_t count, const float* check, double* out) {
  const Doubles d;
  constexpr size_t kStep = kLanes<float>;
  for (size_t lane = 0; lane < kStep; lane += kLanes<double>) {
    auto even = Widen(d, check + lane);
    auto odd = count % 2 == 1 ? Widen(d, values + (count - 1) * kStep + lane) : hn::Zero(d);
    for (size_t i = 0; i + 1 < count; i += 2) {
      even = hn::Add(even, Widen(d, values + i * kStep + lane));
      odd = hn::Add(odd, Widen(d, values + (i + 1) * kStep + lane));
    }
    hn::Store(hn::Div(hn::Add(even, odd), hn::Set(d, static_cast<double>(count))), d, out + lane);
  }
}

// There is no wider type in which to sum doubles. Scaling by a power of two prevents overflow, and
// clamping keeps the rounded mean between the lowest and the highest value.
HWY_INLINE void WriteMean(const double* values, size_t count, const double* check, double* out) {
  const Doubles d;
  const double scale = 1.0 / static_cast<double>(std::bit_ceil(count));
  auto sum = hn::Zero(d);
  auto lowest = hn::Load(d, values);
  auto highest = lowest;
  for (size_t i = 0; i < count; ++i) {
    const auto value = hn::Load(d, values + i * kLanes<double>);
    sum = hn::MulAdd(value, hn::Set(d, scale), sum);
    lowest = hn::Min(lowest, value);
    highest = hn::Max(highest, value);
  }
  const auto mean = hn::Div(sum, hn::Set(d, scale * static_cast<double>(count)));
  hn::Store(hn::Add(hn::Clamp(mean, lowest, highest), hn::Load(d, check)), d, out);
}

template <typename R>
void WriteOrderedMeans(const MixedRows& rows, const OrderPlan& plan, std::byte* out) {
  constexpr size_t kWidth = 64 * kLanes<R>;
  const DType dtype = rows.source.dtype;
  const size_t count = plan.window.count;
  const size_t trimmed = (rows.count() - count) / 2;
  SortedRun<R> a(plan.runs[0], kWidth);
  SortedRun<R> b(plan.runs[1], kWidth);
  const auto gathered = AllocateScratch<R>((count + 1) * kLanes<R>);
  HWY_ALIGN std::array<double, kWidth> means;

  for (Tile<R> tile(rows, kWidth); tile.Advance();) {
    a.SetRows(tile.rows());
    b.SetRows(tile.rows());
    for (size_t column = 0; column < tile.columns(); column += kLanes<R>) {
      HWY_ALIGN std::array<R, kLanes<R>> check{};
      a.SortColumns(column, check.data());
      b.SortColumns(column, check.data());
      const R* window = gathered.get();
      switch (plan.finish) {
        case OrderPlan::kTrimHalves:
          TrimHalves(a, b, trimmed, gathered.get());
          break;
        case OrderPlan::kMiddleOfHalves:
          MiddleOfHalves(a, b, gathered.get());
          break;
        case OrderPlan::kTrimWhole:
          window = a.AddressOf(trimmed);
          break;
        case OrderPlan::kNearestMedian:
          GatherNearestMedian(a, count);
          window = a.AddressOf(0);
          break;
      }
      WriteMean(window, count, check.data(), &means[column]);
    }
    NarrowRow(std::span(means).first(tile.columns()), 1, dtype, out + tile.begin() * SizeOf(dtype));
  }
}

}  // namespace fedagg::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

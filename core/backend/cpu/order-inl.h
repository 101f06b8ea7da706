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
HWY_INLINE void TrimHalves(Vectors<R> a, Vectors<R> b, size_t k, R* HWY_RESTRICT kept) {
  const hn::ScalableTag<R> d;
  const auto keep = [&](Vector<R> value)
                        HWY_ATTR { hn::Store(value, d, std::exchange(kept, kept + kLanes<R>)); };
  for (size_t i = 0; i < k; ++i) {
    keep(hn::Max(a[i], b[k - 1 - i]));
    keep(hn::Min(a[a.size - 1 - i], b[b.size - k + i]));
  }
  for (size_t i = k; i + k < a.size; ++i) keep(a[i]);
  for (size_t i = k; i + k < b.size; ++i) keep(b[i]);
}

// Finds the middle values of two sorted runs. The pairing of TrimHalves splits all values into a
// lower and an upper half. `a` must be as long as `b`, or longer by one.
template <typename R>
HWY_INLINE void MiddleOfHalves(Vectors<R> a, Vectors<R> b, R* HWY_RESTRICT kept) {
  const hn::ScalableTag<R> d;
  auto below = hn::Min(a[0], b[b.size - 1]);
  auto above = hn::Max(a[0], b[b.size - 1]);
  for (size_t i = 1; i < b.size; ++i) {
    below = hn::Max(below, hn::Min(a[i], b[b.size - 1 - i]));
    above = hn::Min(above, hn::Max(a[i], b[b.size - 1 - i]));
  }
  hn::Store(a.size > b.size ? hn::Min(above, a[b.size]) : above, d, kept);
  hn::Store(below, d, kept + kLanes<R>);
}

// Moves the `count` values nearest to the median into the first `count` ranks. A window slides up
// while the value that would enter is nearer to the median than the value that would leave. The
// entering value overwrites the leaving value.
template <typename R>
HWY_INLINE void GatherNearestMedian(Vectors<R> run, size_t count) {
  const auto lower_middle = run[(run.size - 1) / 2];
  const auto upper_middle = run[run.size / 2];
  for (size_t leaving = 0, slot = 0; leaving + count < run.size; ++leaving) {
    const auto entering = run[leaving + count];
    const auto slides =
        hn::Lt(hn::Sub(entering, upper_middle), hn::Sub(lower_middle, run[leaving]));
    hn::Store(hn::IfThenElse(slides, entering, run[slot]), hn::ScalableTag<R>(),
              run.AddressOf(slot));
    if (++slot == count) slot = 0;
  }
}

// Writes the sum of `count` vectors. It also adds `check`, which is zero or NaN.
HWY_INLINE void WriteSum(const float* values, size_t count, const float* check, double* out) {
  const Doubles d;
  constexpr size_t kStep = kLanes<float>;
  constexpr size_t kParts = kStep / kLanes<double>;
  const auto load = [&](size_t i, size_t part)
                        HWY_ATTR { return Widen(d, values + i * kStep + part * kLanes<double>); };
  std::array<Vector<double>, kParts> even;
  std::array<Vector<double>, kParts> odd;
  for (size_t part = 0; part < kParts; ++part) {
    even[part] = Widen(d, check + part * kLanes<double>);
    odd[part] = count % 2 == 1 ? load(count - 1, part) : hn::Zero(d);
  }
  for (size_t i = 0; i + 1 < count; i += 2) {
    for (size_t part = 0; part < kParts; ++part) {
      even[part] = hn::Add(even[part], load(i, part));
      odd[part] = hn::Add(odd[part], load(i + 1, part));
    }
  }
  for (size_t part = 0; part < kParts; ++part) {
    hn::Store(hn::Add(even[part], odd[part]), d, out + part * kLanes<double>);
  }
}

// Like WriteSum, but writes the mean. There is no wider type in which to sum doubles. Scaling by a
// power of two prevents overflow, and clamping keeps the rounded mean between the lowest and the
// highest value.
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

// Returns the keys of the window. For the values nearest to the median, returns all keys in order.
template <typename Key>
HWY_INLINE Vectors<Key> Candidates(const OrderPlan& plan, Vectors<Key> a, Vectors<Key> b,
                                   Key* scratch) {
  const size_t count = plan.window.count;
  const size_t trimmed = (a.size + b.size - count) / 2;
  switch (plan.finish) {
    case OrderPlan::kTrimHalves:
      TrimHalves(a, b, trimmed, scratch);
      return {scratch, count};
    case OrderPlan::kMiddleOfHalves:
      MiddleOfHalves(a, b, scratch);
      return {scratch, count};
    case OrderPlan::kTrimWhole:
      return {a.AddressOf(trimmed), count};
    case OrderPlan::kNearestMedian:
      break;
  }
  return a;
}

// Writes the sum of the window, or for doubles its mean.
template <typename R>
HWY_INLINE void WriteWindow(Vectors<R> candidates, size_t count, const R* check, double* out) {
  if (candidates.size > count) GatherNearestMedian(candidates, count);
  if constexpr (std::is_same_v<R, double>) {
    WriteMean(candidates.data, count, check, out);
  } else {
    WriteSum(candidates.data, count, check, out);
  }
}

// The same for the keys of the 16-bit type T. `scratch` has a float for each key and each check.
template <typename T>
HWY_INLINE void WriteWindowOfKeys(Vectors<int16_t> candidates, size_t count, const int16_t* check,
                                  float* HWY_RESTRICT scratch, double* out) {
  constexpr int16_t kNaN = 0x7FFF;
  const hn::ScalableTag<int16_t> d;
  const size_t pitch = (candidates.size + 1) * kLanes<float>;
  const auto is_not_finite = hn::Gt(hn::Load(d, check), hn::Set(d, kLargestKey<T>));
  StoreAsFloats<T>(hn::IfThenElseZero(is_not_finite, hn::Set(d, kNaN)), scratch, pitch);
  HWY_UNROLL(2)
  for (size_t i = 0; i < candidates.size; ++i) {
    StoreAsFloats<T>(FlipNegatives(candidates[i]), scratch + (i + 1) * kLanes<float>, pitch);
  }
  for (size_t lane = 0; lane < kLanes<int16_t>; lane += kLanes<float>, scratch += pitch) {
    WriteWindow<float>({scratch + kLanes<float>, candidates.size}, count, scratch, out + lane);
  }
}

// T is the type of `tile_dtype`, which all the rows of a tile have.
template <typename T>
void WriteOrderedMeans(const MixedRows& rows, DType tile_dtype, const OrderPlan& plan,
                       std::byte* out) {
  using Key = KeyOf<T>;
  constexpr size_t kWidth = 64 * kLanes<Key>;
  const DType dtype = rows.source.dtype;
  const size_t count = plan.window.count;
  SortedRun<Key> a(plan.runs[0], kWidth, kLargestKey<T>);
  SortedRun<Key> b(plan.runs[1], kWidth, kLargestKey<T>);
  const auto keys = AllocateScratch<Key>((count + 1) * kLanes<Key>);
  const auto floats = AllocateScratch<float>((rows.count() + 1) * kLanes<Key>);
  HWY_ALIGN std::array<double, kWidth> results;
  const double divisor = std::is_same_v<T, double> ? 1 : static_cast<double>(count);

  for (Tile tile(rows, tile_dtype, kWidth, kLanes<Key>); tile.Advance();) {
    a.SetRows(tile.rows());
    b.SetRows(tile.rows());
    for (size_t column = 0; column < tile.columns(); column += kLanes<Key>) {
      HWY_ALIGN std::array<Key, kLanes<Key>> check{};
      a.SortColumns(column, check.data());
      b.SortColumns(column, check.data());
      const Vectors<Key> candidates = Candidates(plan, a.sorted(), b.sorted(), keys.get());
      if constexpr (std::is_integral_v<Key>) {
        WriteWindowOfKeys<T>(candidates, count, check.data(), floats.get(), &results[column]);
      } else {
        WriteWindow(candidates, count, check.data(), &results[column]);
      }
    }
    NarrowRow(std::span(results).first(tile.columns()), divisor, dtype,
              out + tile.begin() * SizeOf(dtype));
  }
}

}  // namespace fedagg::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

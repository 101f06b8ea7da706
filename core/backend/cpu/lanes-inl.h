// How kernels get rows of any float dtype into vectors, and results out again.

// Highway's guard, which lets a header in once per instruction set.
#if defined(FEDAGG_CPU_LANES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef FEDAGG_CPU_LANES_INL_H
#undef FEDAGG_CPU_LANES_INL_H
#else
#define FEDAGG_CPU_LANES_INL_H
#endif

#include <algorithm>
#include <array>
#include <limits>
#include <new>
#include <span>
#include <type_traits>
#include <vector>

#include <hwy/aligned_allocator.h>
#include <hwy/highway.h>

#include "core/backend/backend.h"
#include "core/base/buffer.h"

HWY_BEFORE_NAMESPACE();
namespace fedagg::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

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

}  // namespace fedagg::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif

// Loads rows of any float dtype into SIMD vectors, and stores the results.

// Highway's include guard, which includes a header once per instruction set.
#if defined(FEDAGG_CPU_LANES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef FEDAGG_CPU_LANES_INL_H
#undef FEDAGG_CPU_LANES_INL_H
#else
#define FEDAGG_CPU_LANES_INL_H
#endif

#include <array>
#include <cstring>
#include <limits>
#include <new>
#include <span>
#include <type_traits>

#include <hwy/aligned_allocator.h>
#include <hwy/highway.h>

#include "core/backend/backend.h"

HWY_BEFORE_NAMESPACE();
namespace fedagg::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using Doubles = hn::ScalableTag<double>;

template <typename T>
using Vector = hn::Vec<hn::ScalableTag<T>>;

template <typename T>
constexpr size_t kLanes = hn::MaxLanes(hn::ScalableTag<T>());

template <typename Function>
void WithElementType(DType dtype, Function function) {
  FEDAGG_CHECK(IsFloat(dtype));
  if (dtype == DType::kF16) return function(hwy::float16_t{});
  if (dtype == DType::kBF16) return function(hwy::bfloat16_t{});
  if (dtype == DType::kF32) return function(float{});
  function(double{});
}

// Calls `function` with a value of the dtype's "real" type, R. Rows are compared and subtracted as
// R, and summed as double.
template <typename Function>
void WithRealType(DType dtype, Function function) {
  FEDAGG_CHECK(IsFloat(dtype));
  if (dtype == DType::kF64) return function(double{});
  function(float{});
}

// Like WithElementType, for the dtypes whose real type is R.
template <typename R, typename Function>
HWY_INLINE void WithElementTypeOf(DType dtype, Function function) {
  if constexpr (std::is_same_v<R, float>) {
    if (dtype == DType::kF16) return function(hwy::float16_t{});
    if (dtype == DType::kBF16) return function(hwy::bfloat16_t{});
  }
  function(R{});
}

// Converts floats to the type of twice their width.
template <typename D, typename V>
HWY_INLINE hn::Vec<D> Promote(D d, V narrow) {
  const auto wide = hn::PromoteTo(d, narrow);
  if constexpr (std::is_same_v<hn::TFromV<V>, hwy::float16_t> && HWY_TARGET > HWY_AVX2) {
    // Highway's software conversion turns NaN and infinities into large finite numbers.
    const auto special = hn::Gt(hn::Abs(wide), hn::Set(d, 65504));
    return hn::IfThenElse(special, hn::NaN(d), wide);
  } else {
    return wide;
  }
}

// Loads `count` values of T into a vector of D's type, which is at least as wide as T. The other
// lanes are zero, so the last columns of a row can use the same code as the rest.
template <typename D, typename T>
HWY_INLINE hn::Vec<D> Widen(D d, const T* from, size_t count = hn::MaxLanes(D())) {
  std::array<T, hn::MaxLanes(D())> padded;
  if (HWY_UNLIKELY(count < padded.size())) {
    padded.fill(T{});
    std::memcpy(padded.data(), static_cast<const void*>(from), count * sizeof(T));
    from = padded.data();
  }
  const auto loaded = hn::LoadU(hn::Rebind<T, D>(), from);
  if constexpr (sizeof(T) == sizeof(hn::TFromD<D>)) {
    return loaded;
  } else if constexpr (2 * sizeof(T) == sizeof(hn::TFromD<D>)) {
    return Promote(d, loaded);
  } else {
    return hn::PromoteTo(d, Widen(hn::Rebind<float, D>(), from));
  }
}

// Loads two vectors of R. Each value gets a lane that depends only on its column, but the lanes may
// not be in the order of the columns.
template <typename R, typename T>
HWY_INLINE std::array<Vector<R>, 2> WidenTwoInAnyOrder(const T* from) {
  const hn::ScalableTag<R> d;
  if constexpr (std::is_same_v<T, hwy::bfloat16_t>) {
    const hn::RebindToUnsigned<decltype(d)> bits;
    const auto pairs = hn::BitCast(bits, hn::LoadU(d, reinterpret_cast<const R*>(from)));
    return {hn::BitCast(d, hn::ShiftLeft<16>(pairs)),
            hn::BitCast(d, hn::And(pairs, hn::Set(bits, 0xFFFF'0000)))};
  } else {
    return {Widen(d, from), Widen(d, from + kLanes<R>)};
  }
}

// Rounds to the nearest values of the 16-bit type T, and returns them as doubles. Converting
// through float would round twice, and some instruction sets truncate. So this adds and subtracts a
// large multiple of the value's binade (the power of two below it), which removes the extra bits.
template <typename T>
HWY_INLINE Vector<double> RoundTo(Vector<double> values) {
  constexpr bool kHalf = std::is_same_v<T, hwy::float16_t>;
  const Doubles d;
  const auto binade = hn::Max(hn::And(values, hn::Inf(d)), hn::Set(d, kHalf ? 0x1p-14 : 0x1p-126));
  const auto shifter = hn::Mul(binade, hn::Set(d, kHalf ? 0x1p42 : 0x1p45));
  return hn::CopySign(hn::Sub(hn::Add(hn::Abs(values), shifter), shifter), values);
}

// Overwrites each stored value that is out of range with NaN (all bits set). Highway's software
// conversions saturate, which would hide a NaN or an overflow.
template <typename T>
HWY_INLINE void MarkOutOfRange(Vector<double> values, double max_value, T* stored) {
  const Doubles d;
  if (HWY_LIKELY(hn::AllTrue(d, hn::Le(hn::Abs(values), hn::Set(d, max_value))))) return;
  HWY_ALIGN std::array<double, kLanes<double>> lanes;
  hn::Store(hn::Abs(values), d, lanes.data());
  for (size_t k = 0; k < lanes.size(); ++k) {
    if (!(lanes[k] <= max_value)) std::memset(static_cast<void*>(stored + k), 0xFF, sizeof(T));
  }
}

// Stores the first `count` lanes as T, rounding once, to nearest even.
template <typename T>
HWY_INLINE void Narrow(Vector<double> values, T* to, size_t count) {
  const hn::Rebind<T, Doubles> d;
  std::array<T, kLanes<double>> partial;
  T* const target = HWY_LIKELY(count == partial.size()) ? to : partial.data();
  if constexpr (std::is_same_v<T, double>) {
    hn::StoreU(values, d, target);
  } else if constexpr (std::is_same_v<T, float>) {
    hn::StoreU(hn::DemoteTo(d, values), d, target);
    if constexpr (HWY_TARGET >= HWY_EMU128) MarkOutOfRange(values, 0x1.fffffefffffffp127, target);
  } else {
    const auto rounded = RoundTo<T>(values);
    hn::StoreU(hn::DemoteTo(d, hn::DemoteTo(hn::Rebind<float, Doubles>(), rounded)), d, target);
    MarkOutOfRange(rounded, std::is_same_v<T, hwy::float16_t> ? 65504 : 0x1.fep127, target);
  }
  if (target != to) std::memcpy(static_cast<void*>(to), target, count * sizeof(T));
}

// Calls body(column, count) for each vector of columns. `count` is a compile-time constant, except
// for a last, partial vector.
template <size_t kStep, typename Body>
HWY_INLINE void ForEachVector(size_t columns, Body body) {
  size_t column = 0;
  for (; column + kStep <= columns; column += kStep) {
    body(column, std::integral_constant<size_t, kStep>());
  }
  if (kStep > 1 && column < columns) body(column, columns - column);
}

// Prefetch addresses are integers, because they can lie past the end of a row. That is harmless for
// a prefetch, but undefined behaviour for a pointer.
HWY_INLINE uintptr_t Address(const void* pointer) { return reinterpret_cast<uintptr_t>(pointer); }
HWY_INLINE void Prefetch(uintptr_t address) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  __builtin_prefetch(reinterpret_cast<const void*>(address));
}

// Use this for data that is not needed soon. It does not evict current data from the L1 cache.
HWY_INLINE void PrefetchToL2(uintptr_t address) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  __builtin_prefetch(reinterpret_cast<const void*>(address), 0, 2);
}

// Converts a row to R. `to` must be aligned. Whole vectors are written, and the last vector is
// padded with zeros. The next `columns` columns are prefetched for the next call.
template <typename R>
HWY_NOINLINE void WidenRow(DType dtype, const std::byte* from, size_t columns, R* to) {
  WithElementType(dtype, [&]<typename T>(T) HWY_ATTR {
    if constexpr (sizeof(T) <= sizeof(R)) {
      const hn::ScalableTag<R> d;
      ForEachVector<kLanes<R>>(columns, [&](size_t column, auto count) HWY_ATTR {
        PrefetchToL2(Address(from) + (columns + column) * sizeof(T));
        hn::Store(Widen(d, reinterpret_cast<const T*>(from) + column, count), d, to + column);
      });
    }
  });
}

// out = values / divisor.
HWY_NOINLINE inline void NarrowRow(std::span<const double> values, double divisor, DType dtype,
                                   std::byte* out) {
  constexpr size_t kColumnsAhead = 2048;  // The next call often writes these.
  WithElementType(dtype, [&]<typename T>(T) HWY_ATTR {
    const Doubles d;
    const auto narrow = [&](auto divide) HWY_ATTR {
      ForEachVector<kLanes<double>>(values.size(), [&](size_t column, auto count) HWY_ATTR {
        PrefetchToL2(Address(out) + (kColumnsAhead + column) * sizeof(T));
        Narrow(divide(Widen(d, &values[column], count)), reinterpret_cast<T*>(out) + column, count);
      });
    };
    const auto by = hn::Set(d, divisor);
    if (divisor == 1) return narrow([](Vector<double> value) HWY_ATTR { return value; });
    // Dividing is slow. Multiplying by the inverse and correcting once with fused operations gives
    // the same bits, unless a step underflows or overflows. Such a value is outside float's range.
    if (HWY_NATIVE_FMA && sizeof(T) < sizeof(double) && divisor > 0x1p-200 && divisor < 0x1p200) {
      const auto inverse = hn::Set(d, 1 / divisor);
      return narrow([&](Vector<double> value) HWY_ATTR {
        const auto estimate = hn::Mul(value, inverse);
        return hn::MulAdd(hn::NegMulAdd(estimate, by, value), inverse, estimate);
      });
    }
    narrow([&](Vector<double> value) HWY_ATTR { return hn::Div(value, by); });
  });
}

template <typename T>
using Scratch = hwy::AlignedFreeUniquePtr<T[]>;

template <typename T>
Scratch<T> AllocateScratch(size_t count) {
  Scratch<T> scratch = hwy::AllocateAligned<T>(count);
  if (scratch == nullptr) throw std::bad_alloc();
  return scratch;
}

}  // namespace fedagg::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif

// The values that a sorting network compares. float32 and float64 are compared as they are. A
// 16-bit float is compared as a 16-bit integer with the same order, so a vector holds twice as
// many.
//
// sort-inl.h includes this once per instruction set, so it has no include guard.

#include <cstdint>
#include <limits>
#include <type_traits>

#include "core/backend/cpu/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace fedagg::cpu::HWY_NAMESPACE {

template <typename T>
using KeyOf = std::conditional_t<sizeof(T) == 2, int16_t, T>;

// The bits of the largest finite value of T, as its key type.
template <typename T>
constexpr KeyOf<T> kLargestKey = std::numeric_limits<T>::max();
template <>
constexpr inline int16_t kLargestKey<hwy::float16_t> = 0x7BFF;
template <>
constexpr inline int16_t kLargestKey<hwy::bfloat16_t> = 0x7F7F;

// Turns the bits of 16-bit floats into keys, and keys back into bits. It inverts the magnitude of a
// negative value. A NaN's key lies beyond the key of the infinity with the same sign.
HWY_INLINE Vector<int16_t> FlipNegatives(Vector<int16_t> bits) {
  const hn::ScalableTag<int16_t> d;
  return hn::Xor(bits, hn::And(hn::ShiftRight<15>(bits), hn::Set(d, 0x7FFF)));
}

template <typename Key>
HWY_INLINE Vector<Key> LoadKeys(const Key* values) {
  const auto loaded = hn::LoadU(hn::ScalableTag<Key>(), values);
  if constexpr (std::is_integral_v<Key>) {
    return FlipNegatives(loaded);
  } else {
    return loaded;
  }
}

// Puts the smaller key in `low` and the larger key in `high`.
template <typename V>
HWY_INLINE void Order(V& low, V& high) {
  const V smaller = hn::Min(low, high);
  if constexpr (std::is_integral_v<hn::TFromV<V>> && HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3) {
    // Intel runs 512-bit integer comparisons on one port. This is one instruction on another port.
    high = hn::Xor3(low, high, smaller);
  } else {
    high = hn::Max(low, high);
  }
  low = smaller;
}

// Converts the bits of the 16-bit type T to floats. The second vector of floats, if there is one,
// is stored `pitch` values after the first.
template <typename T>
HWY_INLINE void StoreAsFloats(Vector<int16_t> bits, float* out, [[maybe_unused]] size_t pitch) {
  const hn::ScalableTag<float> d;
  const hn::Rebind<T, decltype(d)> narrow;
#if HWY_TARGET == HWY_SCALAR
  hn::Store(Promote(d, hn::BitCast(narrow, bits)), d, out);
#else
  const hn::RebindToSigned<decltype(narrow)> half;
  hn::Store(Promote(d, hn::BitCast(narrow, hn::LowerHalf(half, bits))), d, out);
  hn::Store(Promote(d, hn::BitCast(narrow, hn::UpperHalf(half, bits))), d, out + pitch);
#endif
}

}  // namespace fedagg::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

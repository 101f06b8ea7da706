#pragma once

#include <limits>

#include "cuda/kernels/packs.cuh"

// The keys that the sorting kernels compare. A key is a float, a double, or a Pair of 16-bit
// floats.
namespace fedagg::cuda {

// The values of two neighbouring columns, which one instruction compares at once. Both 16-bit
// dtypes are compared as bfloat16, because float16 values keep their order when their bits are read
// as bfloat16.
struct Pair {
  uint32_t bits;
};

// Whether there is an instruction that compares two Pairs. Turing and the host have none.
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
inline constexpr bool kComparesPairs = true;
#else
inline constexpr bool kComparesPairs = false;
#endif

// The element type of a row that is read as keys of type Key.
template <typename Key>
using Element = std::conditional_t<std::is_same_v<Key, Pair>, uint16_t, Key>;

template <typename Key>
inline constexpr unsigned kKeyColumns = std::is_same_v<Key, Pair> ? 2 : 1;

template <typename Key>
__device__ Key Infinity(DType dtype) {
  if constexpr (std::is_same_v<Key, Pair>) {
    return {dtype == DType::kF16 ? 0x7C00'7C00U : 0x7F80'7F80U};
  } else {
    return std::numeric_limits<Key>::infinity();
  }
}

// Returns the smaller or the larger of two keys. If one value is NaN, returns the other value.
template <bool kSmaller, typename Key>
__device__ __forceinline__ Key Pick(Key a, Key b) {
  if constexpr (!std::is_same_v<Key, Pair>) {
#ifdef __CUDA_ARCH__
    return kSmaller ? std::fmin(a, b) : std::fmax(a, b);
#else
    // The host's fmin, unlike a GPU's, keeps a signalling NaN.
    return std::isnan(a) || (kSmaller ? b < a : b > a) ? b : a;
#endif
  } else if constexpr (kComparesPairs) {
    const auto x = BitCast<__nv_bfloat162>(a);
    const auto y = BitCast<__nv_bfloat162>(b);
    return BitCast<Pair>(kSmaller ? __hmin2(x, y) : __hmax2(x, y));
  } else {
    // A bfloat16 is the upper half of a float.
    const auto pick = [](uint32_t x, uint32_t y) {
      return BitCast<uint32_t>(Pick<kSmaller>(BitCast<float>(x), BitCast<float>(y)));
    };
    constexpr uint32_t kUpper = 0xFFFF'0000;
    return {pick(a.bits & kUpper, b.bits & kUpper) | pick(a.bits << 16, b.bits << 16) >> 16};
  }
}

// Puts the smaller key in `low` and the larger key in `high`. Neither key may hold a NaN.
template <typename Key>
__device__ __forceinline__ void Order(Key& low, Key& high) {
  if constexpr (std::is_same_v<Key, double>) {
    // This takes one comparison. A minimum and a maximum would take two.
    const bool swaps = high < low;
    const double smaller = swaps ? high : low;
    high = swaps ? low : high;
    low = smaller;
  } else if constexpr (std::is_same_v<Key, Pair> && !kComparesPairs) {
    const Pair smaller = Pick<true>(low, high);

    // XOR gives the other values without a second comparison.
    high.bits ^= low.bits ^ smaller.bits;
    low = smaller;
  } else {
    const Key smaller = Pick<true>(low, high);
    high = Pick<false>(low, high);
    low = smaller;
  }
}

// Converts a pack to keys. A NaN becomes +Inf, because a sorting network would lose it. So every
// non-finite value ends up first or last in its sorted column.
template <typename Key>
__device__ __forceinline__ Pack<Key> ToKeys(const Pack<Element<Key>>& pack, Key infinity) {
  auto keys = BitCast<Pack<Key>>(pack);
#pragma unroll
  for (unsigned k = 0; k < kPackColumns<Key>; ++k) {
    keys.values[k] = Pick<true>(keys.values[k], infinity);
  }
  return keys;
}

// Returns the key's value. For a Pair, `which` (0 or 1) selects the column.
template <typename Key>
__device__ __forceinline__ auto ValueOf(Key key, DType dtype, unsigned which) {
  if constexpr (std::is_same_v<Key, Pair>) {
    const auto bits = static_cast<uint16_t>(key.bits >> 16 * which);
    return dtype == DType::kF16 ? static_cast<float>(BitCast<__half>(bits))
                                : BitCast<float>(uint32_t{bits} << 16);
  } else {
    return key;
  }
}

// Batcher's odd-even merge sort. It starts at the step that compares keys kGap apart while merging
// runs of kRun keys. kSize must be a power of two.
//
// Every index must be a compile-time constant, or the keys would not stay in registers. The CPU's
// table of comparators would also work, but nvcc takes minutes to unroll it.
template <unsigned kRun = 1, unsigned kGap = kRun, typename Key, size_t kSize>
__device__ __forceinline__ void Sort(std::array<Key, kSize>& keys) {
  // The first step of a merge compares the two runs. Later steps skip kGap keys at each end.
  constexpr unsigned kSkipped = kGap % kRun;
  constexpr unsigned kPerMerge = kRun - kSkipped;
#pragma unroll
  for (unsigned i = 0; i < kSize / (2 * kRun) * kPerMerge; ++i) {
    const unsigned within = i % kPerMerge;
    const unsigned low =
        i / kPerMerge * 2 * kRun + kSkipped + within / kGap * 2 * kGap + within % kGap;
    Order(keys[low], keys[low + kGap]);
  }
  if constexpr (kGap > 1) {
    Sort<kRun, kGap / 2>(keys);
  } else if constexpr (2 * kRun < kSize) {
    Sort<2 * kRun>(keys);
  }
}

// Calls `function` with a key for rows of the dtype.
template <typename Function>
constexpr auto WithKeyType(DType dtype, Function function) {
  if (dtype == DType::kF32) return function(float{});
  if (dtype == DType::kF64) return function(double{});
  return function(Pair{});
}

}  // namespace fedagg::cuda

#include "core/tensor/values.h"

#include <algorithm>
#include <cstdint>
#include <cstring>

namespace fedagg {
namespace {

template <typename Bits>
Bits LoadBits(Bytes values, size_t index) {
  Bits bits;
  std::memcpy(&bits, values.data() + index * sizeof(Bits), sizeof(Bits));
  return bits;
}

// A float is NaN or infinite when its exponent is all ones, which is exactly when adding one to
// the exponent carries into the sign. The first loop has no branch, so it runs at memory speed.
template <typename Bits, int kFractionBits>
Status CheckFinite(Bytes values, size_t first) {
  constexpr Bits kSign = Bits{1} << (sizeof(Bits) * 8 - 1);
  constexpr Bits kOne = Bits{1} << kFractionBits;
  const auto carry = [&](size_t i) {
    return static_cast<Bits>((LoadBits<Bits>(values, i) & (kSign - kOne)) + kOne);
  };
  Bits carries = 0;
  for (size_t i = 0; i < values.size() / sizeof(Bits); ++i) carries |= carry(i);
  if ((carries & kSign) == 0) return {};

  size_t bad = 0;
  while ((carry(bad) & kSign) == 0) ++bad;
  const bool is_nan = (LoadBits<Bits>(values, bad) & (kOne - 1)) != 0;
  return NotFinite{first + bad, is_nan}.AsError();
}

Status CheckBooleans(Bytes values, size_t first) {
  const auto bad = std::ranges::find_if(values, [](std::byte b) { return b > std::byte{1}; });
  if (bad == values.end()) return {};
  return Fail("element {} is a bool that is neither 0 nor 1", first + (bad - values.begin()));
}

}  // namespace

Status CheckValues(DType dtype, Bytes values, size_t first) {
  switch (dtype) {
    case DType::kF16:
      return CheckFinite<uint16_t, 10>(values, first);
    case DType::kBF16:
      return CheckFinite<uint16_t, 7>(values, first);
    case DType::kF32:
      return CheckFinite<uint32_t, 23>(values, first);
    case DType::kF64:
      return CheckFinite<uint64_t, 52>(values, first);
    case DType::kBool:
      return CheckBooleans(values, first);
    default:
      return {};
  }
}

}  // namespace fedagg

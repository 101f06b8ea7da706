#pragma once

#include <cstdint>

#include "core/tensor/dtype.h"

namespace fedagg {

// Says where the fields of a float are in its bits.
//
// A float is NaN or infinite if its exponent bits are all ones. Only in that case does adding
// kExponentOne to its magnitude carry into the sign bit. That test needs no branch.
template <typename Unsigned, int kFractionBits>
struct FloatLayout {
  using Bits = Unsigned;

  static constexpr Bits kSign = Bits{1} << (sizeof(Bits) * 8 - 1);
  static constexpr Bits kExponentOne = Bits{1} << kFractionBits;
  static constexpr Bits kFraction = kExponentOne - 1;
  static constexpr Bits kMagnitude = kSign - 1;
  static constexpr Bits kInfinity = kSign - kExponentOne;
};

// Calls `visit` with the FloatLayout of `dtype`, which must be a float.
template <typename Visitor>
auto VisitFloatLayout(DType dtype, const Visitor& visit) {
  if (dtype == DType::kF16) return visit(FloatLayout<uint16_t, 10>{});
  if (dtype == DType::kBF16) return visit(FloatLayout<uint16_t, 7>{});
  if (dtype == DType::kF32) return visit(FloatLayout<uint32_t, 23>{});
  return visit(FloatLayout<uint64_t, 52>{});
}

}  // namespace fedagg

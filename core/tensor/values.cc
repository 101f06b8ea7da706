#include "core/tensor/values.h"

#include <algorithm>
#include <bit>
#include <cfloat>
#include <cmath>
#include <cstdint>
#include <cstring>

#include "core/tensor/float_layout.h"

namespace fedagg {
namespace {

template <typename Bits>
Bits LoadBits(Bytes values, size_t index) {
  Bits bits;
  std::memcpy(&bits, values.data() + index * sizeof(Bits), sizeof(Bits));
  return bits;
}

// The first loop has no branch, so it runs at the speed of memory.
template <typename Layout>
Status CheckFloats(Bytes values, size_t first, bool allow_infinity) {
  using Bits = typename Layout::Bits;
  const auto carry = [&](size_t i) {
    return static_cast<Bits>((LoadBits<Bits>(values, i) & Layout::kMagnitude) +
                             Layout::kExponentOne);
  };
  Bits carries = 0;
  for (size_t i = 0; i < values.size() / sizeof(Bits); ++i) carries |= carry(i);
  if ((carries & Layout::kSign) == 0) return {};

  for (size_t i = 0; i < values.size() / sizeof(Bits); ++i) {
    if ((carry(i) & Layout::kSign) == 0) continue;
    const bool is_nan = (LoadBits<Bits>(values, i) & Layout::kFraction) != 0;
    if (is_nan || !allow_infinity) return NotFinite{first + i, is_nan}.AsError();
  }
  return {};
}

Status CheckBooleans(Bytes values, size_t first) {
  const auto bad = std::ranges::find_if(values, [](std::byte b) { return b > std::byte{1}; });
  if (bad == values.end()) return {};
  return Fail("element {} is a bool that is neither 0 nor 1", first + (bad - values.begin()));
}

Status Check(DType dtype, Bytes values, size_t first, bool allow_infinity) {
  if (dtype == DType::kBool) return CheckBooleans(values, first);
  if (!IsFloat(ComponentOf(dtype))) return {};
  return VisitFloatLayout(ComponentOf(dtype), [&]<typename Layout>(Layout) {
    return CheckFloats<Layout>(values, first, allow_infinity);
  });
}

double FromHalf(uint16_t bits) {
  const int exponent = (bits >> 10) & 0x1F;
  const int fraction = bits & 0x3FF;
  double size =
      exponent == 0 ? std::ldexp(fraction, -24) : std::ldexp(fraction + 1024, exponent - 25);
  if (exponent == 0x1F) size = fraction == 0 ? HUGE_VAL : std::nan("");
  return (bits & 0x8000) != 0 ? -size : size;
}

}  // namespace

Status CheckValues(DType dtype, Bytes values, size_t first) {
  return Check(dtype, values, first, /*allow_infinity=*/false);
}

Status CheckValuesAllowingInfinity(DType dtype, Bytes values, size_t first) {
  return Check(dtype, values, first, /*allow_infinity=*/true);
}

double LoadNumber(DType dtype, Bytes values, size_t index) {
  const auto as = [&]<typename T>(T) { return static_cast<double>(LoadBits<T>(values, index)); };
  switch (dtype) {
    case DType::kF16:
      return FromHalf(LoadBits<uint16_t>(values, index));
    case DType::kBF16:
      return std::bit_cast<float>(uint32_t{LoadBits<uint16_t>(values, index)} << 16);
      // clang-format off
    case DType::kF32: return as(float{});
    case DType::kF64: return as(double{});
    case DType::kI8:  return as(int8_t{});
    case DType::kI16: return as(int16_t{});
    case DType::kI32: return as(int32_t{});
    case DType::kI64: return as(int64_t{});
    case DType::kU16: return as(uint16_t{});
    case DType::kU32: return as(uint32_t{});
    case DType::kU64: return as(uint64_t{});
      // clang-format on
    default:
      FEDAGG_CHECK(IsInteger(dtype));
      return as(uint8_t{});
  }
}

std::vector<double> LoadNumbers(DType dtype, Bytes values) {
  std::vector<double> numbers(values.size() / SizeOf(dtype));
  for (size_t i = 0; i < numbers.size(); ++i) numbers[i] = LoadNumber(dtype, values, i);
  return numbers;
}

void StoreInfinity(DType dtype, bool negative, std::span<std::byte> values, size_t index) {
  FEDAGG_CHECK(IsFloat(dtype));
  VisitFloatLayout(dtype, [&]<typename Layout>(Layout) {
    const typename Layout::Bits bits = Layout::kInfinity | (negative ? Layout::kSign : 0);
    std::memcpy(values.data() + index * sizeof(bits), &bits, sizeof(bits));
  });
}

double LargestOf(DType dtype) {
  FEDAGG_CHECK(IsFloat(dtype));
  if (dtype == DType::kF16) return 65504;
  if (dtype == DType::kBF16) return 0x1.fep127;
  return dtype == DType::kF32 ? FLT_MAX : DBL_MAX;
}

}  // namespace fedagg

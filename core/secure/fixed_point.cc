#include "core/secure/fixed_point.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

#include "core/update/convert.h"

namespace fedagg::secure {
namespace {

constexpr int kFractionBits = 30;
constexpr int kBitsPerExponent = 4;

// Adds modulo 2^64 and keeps the low bytes, which is right for every integer dtype. A tie goes to
// the even result, as it does in the plain mean.
void AddToInteger(std::span<std::byte> value, double step) {
  uint64_t bits = 0;
  std::memcpy(&bits, value.data(), value.size());
  const double whole = std::floor(std::clamp(step, -0x1p62, 0x1p62));
  bits += static_cast<uint64_t>(static_cast<int64_t>(whole));
  if (step - whole > 0.5 || (step - whole == 0.5 && bits % 2 == 1)) ++bits;
  std::memcpy(value.data(), &bits, value.size());
}

}  // namespace

WordLayout::WordLayout(const Schema& schema, const std::vector<bool>& summed) {
  for (size_t i = 0; i < summed.size(); ++i) {
    if (!summed[i]) continue;
    parts_.push_back({i, values_, schema.extent(i).size / SizeOf(ComponentAt(schema, i))});
    values_ += parts_.back().words;
  }
}

Result<std::shared_ptr<const Schema>> WordLayout::ToSchema() const {
  return Schema::Make({{"masked", {DType::kU32, {values_ + 2}}}});
}

// No value of a clipped step is beyond the clip, so the members need not tell their ranges.
double UnitOf(const FitTerms& fit, const GroupTerms& group, size_t part) {
  const double range = fit.clip.value_or(std::ldexp(1.0, kBitsPerExponent * group.ranges[part]));
  return std::ldexp(range, -kFractionBits);
}

std::optional<uint8_t> RangeFor(double magnitude) {
  for (int exponent = 0; exponent <= UINT8_MAX; ++exponent) {
    if (magnitude <= std::ldexp(1.0, kBitsPerExponent * exponent)) return exponent;
  }
  return std::nullopt;
}

void DecodeWords(std::span<const uint32_t> words, double unit, std::span<double> step) {
  std::ranges::transform(words, step.begin(),
                         [&](uint32_t word) { return static_cast<int32_t>(word) * unit; });
}

Status AddWordsTo(DType dtype, std::span<std::byte> values, std::span<const uint32_t> words,
                  double unit) {
  std::array<double, 2048> step;
  std::array<double, step.size()> wide;
  const size_t size = SizeOf(dtype);
  for (size_t first = 0; first < words.size(); first += step.size()) {
    const size_t count = std::min(step.size(), words.size() - first);
    const std::span<std::byte> strip = values.subspan(first * size, count * size);
    DecodeWords(words.subspan(first, count), unit, step);
    if (IsInteger(dtype)) {
      for (size_t i = 0; i < count; ++i) AddToInteger(strip.subspan(i * size, size), step[i]);
      continue;
    }
    const std::span<std::byte> wide_bytes = std::as_writable_bytes(std::span(wide).first(count));
    FEDAGG_TRY(ConvertFloats(dtype, strip, DType::kF64, wide_bytes));
    for (size_t i = 0; i < count; ++i) wide[i] += step[i];
    FEDAGG_TRY(ConvertFloats(DType::kF64, wide_bytes, dtype, strip, first));
  }
  return {};
}

}  // namespace fedagg::secure

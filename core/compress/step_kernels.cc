// Highway compiles this file once per instruction set, each time into its own namespace.

#include "core/compress/step_kernels.h"

#include <algorithm>
#include <bit>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/compress/step_kernels.cc"
#include <hwy/foreach_target.h>  // Must precede the kernels.
#include <hwy/highway.h>

#include "core/backend/cpu/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace fedagg::cpu::HWY_NAMESPACE {
namespace {

using Singles = hn::ScalableTag<float>;
using Signed = hn::RebindToSigned<Singles>;
using Unsigned = hn::RebindToUnsigned<Singles>;

constexpr size_t kWidth = kLanes<float>;
constexpr size_t kTileValues = 512;  // A multiple of every codec's block.
constexpr size_t kNibblePairs = BlockSizeOf(Codec::kInt4).values / 2;
constexpr int kNibbleZero = 8;

using WideTile = std::array<double, kTileValues>;
using StepTile = std::array<float, kTileValues>;

// The step is zero after its first `count` values.
void Subtract(Floats from, Floats to, size_t first, size_t count, StepTile& step) {
  HWY_ALIGN WideTile before;
  HWY_ALIGN WideTile after;
  WidenRow(from.dtype, from.data + first * SizeOf(from.dtype), count, before.data());
  WidenRow(to.dtype, to.data + first * SizeOf(to.dtype), count, after.data());
  const Doubles d;
  const hn::Rebind<float, Doubles> narrow;
  for (size_t i = 0; i < count; i += kLanes<double>) {
    const auto difference = hn::Sub(hn::Load(d, &after[i]), hn::Load(d, &before[i]));
    hn::Store(hn::DemoteTo(narrow, difference), narrow, &step[i]);
  }
  std::fill(step.begin() + count, step.end(), 0.0F);
}

// The magnitudes are compared as integers, so that a NaN is the largest.
float LargestMagnitude(const float* values, size_t count) {
  const Signed d;
  auto largest = hn::Zero(d);
  for (size_t i = 0; i < count; i += kWidth) {
    largest = hn::Max(largest, hn::BitCast(d, hn::Abs(hn::Load(Singles(), values + i))));
  }
  return std::bit_cast<float>(hn::GetLane(hn::MaxOfLanes(d, largest)));
}

// The scale is rounded up to a bfloat16, so that no value is clipped. It then has 8 significant
// bits, so its product with a level is exact on every machine.
float StoreScale(float largest, float levels, std::byte* block) {
  const float exact = std::max(largest / levels, std::numeric_limits<float>::min());
  const auto bits = static_cast<uint16_t>((std::bit_cast<uint32_t>(exact) + 0xFFFF) >> 16);
  std::memcpy(block, &bits, kScaleBytes);
  return std::bit_cast<float>(uint32_t{bits} << 16);
}

Vector<float> LoadScale(const std::byte* block) {
  uint16_t bits = 0;
  std::memcpy(&bits, block, kScaleBytes);
  return hn::Set(Singles(), std::bit_cast<float>(uint32_t{bits} << 16));
}

// Returns uniform numbers between 0 and 1. Each is a hash of `counter` plus its lane, so the
// numbers do not depend on the width of a vector.
HWY_INLINE Vector<float> Uniform(uint32_t counter) {
  const Unsigned d;
  auto bits = hn::Add(hn::Iota(d, 0), hn::Set(d, counter));
  bits = hn::Mul(hn::Xor(bits, hn::ShiftRight<16>(bits)), hn::Set(d, 0x85EB'CA6B));
  bits = hn::Mul(hn::Xor(bits, hn::ShiftRight<13>(bits)), hn::Set(d, 0xC2B2'AE35));
  const auto odd = hn::BitCast(Signed(), hn::Or(hn::ShiftRight<15>(bits), hn::Set(d, 1)));
  return hn::Mul(hn::ConvertTo(Singles(), odd), hn::Set(Singles(), 0x1p-17F));
}

template <typename T>
HWY_INLINE void StoreAs(Vector<int32_t> values, std::byte* out) {
  const hn::Rebind<T, Signed> d;
  hn::StoreU(hn::DemoteTo(d, values), d, reinterpret_cast<T*>(out));
}

template <typename T>
HWY_INLINE Vector<int32_t> LoadAs(const std::byte* in) {
  return hn::PromoteTo(Signed(),
                       hn::LoadU(hn::Rebind<T, Signed>(), reinterpret_cast<const T*>(in)));
}

void EncodeBf16(const float* step, std::byte* block) {
  const Unsigned d;
  for (size_t i = 0; i < BlockSizeOf(Codec::kBf16).values; i += kWidth) {
    const auto bits = hn::BitCast(d, hn::Load(Singles(), step + i));
    const auto half = hn::Add(hn::Set(d, 0x7FFF), hn::And(hn::ShiftRight<16>(bits), hn::Set(d, 1)));
    StoreAs<uint16_t>(hn::BitCast(Signed(), hn::ShiftRight<16>(hn::Add(bits, half))),
                      block + 2 * i);
  }
}

void DecodeBf16(const std::byte* block, float* step) {
  for (size_t i = 0; i < BlockSizeOf(Codec::kBf16).values; i += kWidth) {
    const auto bits = hn::ShiftLeft<16>(LoadAs<uint16_t>(block + 2 * i));
    hn::Store(hn::BitCast(Singles(), bits), Singles(), step + i);
  }
}

void EncodeInt8(const float* step, float largest, std::byte* block) {
  const Singles d;
  const auto inverse = hn::Set(d, 1 / StoreScale(largest, 127, block));
  for (size_t i = 0; i < BlockSizeOf(Codec::kInt8).values; i += kWidth) {
    StoreAs<int8_t>(hn::NearestInt(hn::Mul(hn::Load(d, step + i), inverse)),
                    block + kScaleBytes + i);
  }
}

void DecodeInt8(const std::byte* block, float* step) {
  const Singles d;
  const auto scale = LoadScale(block);
  for (size_t i = 0; i < BlockSizeOf(Codec::kInt8).values; i += kWidth) {
    const auto levels = hn::ConvertTo(d, LoadAs<int8_t>(block + kScaleBytes + i));
    hn::Store(hn::Mul(levels, scale), d, step + i);
  }
}

void EncodeInt4(const float* step, float largest, Rounding rounding, uint32_t counter,
                std::byte* block) {
  const Singles d;
  const auto inverse = hn::Set(d, 1 / StoreScale(largest, 7, block));
  const auto nibbles = [&](size_t i) HWY_ATTR {
    auto level = hn::Mul(hn::Load(d, step + i), inverse);
    if (rounding == Rounding::kUnbiased) {
      level = hn::Floor(hn::Add(level, Uniform(counter + static_cast<uint32_t>(i))));
    }
    level = hn::Min(hn::Max(level, hn::Set(d, -7)), hn::Set(d, 7));
    return hn::Add(hn::NearestInt(level), hn::Set(Signed(), kNibbleZero));
  };
  for (size_t i = 0; i < kNibblePairs; i += kWidth) {
    StoreAs<uint8_t>(hn::Or(nibbles(i), hn::ShiftLeft<4>(nibbles(i + kNibblePairs))),
                     block + kScaleBytes + i);
  }
}

void DecodeInt4(const std::byte* block, float* step) {
  const Singles d;
  const auto scale = LoadScale(block);
  const auto store = [&](Vector<int32_t> nibbles, float* out) HWY_ATTR {
    const auto levels = hn::ConvertTo(d, hn::Sub(nibbles, hn::Set(Signed(), kNibbleZero)));
    hn::Store(hn::Mul(levels, scale), d, out);
  };
  for (size_t i = 0; i < kNibblePairs; i += kWidth) {
    const auto pairs = LoadAs<uint8_t>(block + kScaleBytes + i);
    store(hn::And(pairs, hn::Set(Signed(), 0xF)), step + i);
    store(hn::ShiftRight<4>(pairs), step + i + kNibblePairs);
  }
}

bool EncodeTiles(Codec codec, Rounding rounding, uint32_t seed, Floats from, Floats to,
                 size_t count, std::byte* blocks) {
  const BlockSize size = BlockSizeOf(codec);
  HWY_ALIGN StepTile step;
  for (size_t first = 0; first < count; first += kTileValues) {
    const size_t values = std::min(kTileValues, count - first);
    Subtract(from, to, first, values, step);
    for (size_t i = 0; i < values; i += size.values, blocks += size.bytes) {
      const float largest = LargestMagnitude(&step[i], size.values);
      if (!(largest <= 0x1p126F)) return false;
      if (codec == Codec::kBf16) {
        EncodeBf16(&step[i], blocks);
      } else if (codec == Codec::kInt8) {
        EncodeInt8(&step[i], largest, blocks);
      } else {
        EncodeInt4(&step[i], largest, rounding, seed + static_cast<uint32_t>(first + i), blocks);
      }
    }
  }
  return true;
}

void ApplyTiles(Codec codec, Floats from, const std::byte* blocks, size_t count, std::byte* out) {
  const BlockSize size = BlockSizeOf(codec);
  const auto decode = codec == Codec::kBf16   ? DecodeBf16
                      : codec == Codec::kInt8 ? DecodeInt8
                                              : DecodeInt4;
  const Doubles d;
  HWY_ALIGN StepTile step;
  HWY_ALIGN WideTile sum;
  for (size_t first = 0; first < count; first += kTileValues) {
    const size_t values = std::min(kTileValues, count - first);
    const size_t offset = first * SizeOf(from.dtype);
    for (size_t i = 0; i < values; i += size.values, blocks += size.bytes) decode(blocks, &step[i]);
    WidenRow(from.dtype, from.data + offset, values, sum.data());
    for (size_t i = 0; i < values; i += kLanes<double>) {
      auto value = hn::Add(hn::Load(d, &sum[i]), Widen(d, &step[i]));
      // Some instruction sets lose the sign of a float16 zero, so every zero is made positive.
      if (from.dtype == DType::kF16) value = hn::Add(RoundTo<hwy::float16_t>(value), hn::Zero(d));
      hn::Store(value, d, &sum[i]);
    }
    NarrowRow(std::span(sum).first(values), 1, from.dtype, out + offset);
  }
}

}  // namespace
}  // namespace fedagg::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace fedagg::cpu {

HWY_EXPORT(EncodeTiles);
HWY_EXPORT(ApplyTiles);

bool EncodeStep(Codec codec, Rounding rounding, uint32_t seed, Floats from, Floats to, size_t count,
                std::byte* blocks) {
  return HWY_DYNAMIC_DISPATCH(EncodeTiles)(codec, rounding, seed, from, to, count, blocks);
}

void ApplyStep(Codec codec, Floats from, const std::byte* blocks, size_t count, std::byte* out) {
  HWY_DYNAMIC_DISPATCH(ApplyTiles)(codec, from, blocks, count, out);
}

}  // namespace fedagg::cpu
#endif

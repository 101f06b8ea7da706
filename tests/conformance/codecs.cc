// The codecs' kernels against a scalar definition of the formats, for every instruction set. A
// server and its clients may have different processors, so the bits must be equal.

#include <bit>
#include <cmath>

#include <gmock/gmock.h>
#include <hwy/targets.h>

#include "core/compress/step_kernels.h"
#include "tests/support/models.h"

namespace fedagg {
namespace {

using ByteVector = std::vector<std::byte>;

constexpr uint32_t kSeed = 0xFFFF'FF00;  // The counter wraps around.

void AppendBf16(float value, ByteVector& out) {
  const auto bits = std::bit_cast<uint32_t>(value);
  out.push_back(static_cast<std::byte>(bits >> 16));
  out.push_back(static_cast<std::byte>(bits >> 24));
}

float UniformAt(uint32_t counter) {
  counter = (counter ^ (counter >> 16)) * 0x85EB'CA6B;
  counter = (counter ^ (counter >> 13)) * 0xC2B2'AE35;
  return static_cast<float>((counter >> 15) | 1) * 0x1p-17F;
}

struct Coded {
  ByteVector blocks;
  Values step;  // What the blocks stand for.
};

void AppendIntegerBlock(Codec codec, Rounding rounding, std::span<const float> step, Coded& out) {
  const float levels = codec == Codec::kInt8 ? 127 : 7;
  float largest = 0;
  for (const float value : step) largest = std::max(largest, std::abs(value));
  const double wanted = std::max(largest / levels, 0x1p-126F);
  const double spacing = Spacing(DType::kBF16, wanted);
  const auto scale = static_cast<float>(std::ceil(wanted / spacing) * spacing);
  AppendBf16(scale, out.blocks);
  std::vector<int> rounded;
  for (const float value : step) {
    float level = value * (1 / scale);
    if (codec == Codec::kInt4 && rounding == Rounding::kUnbiased) {
      level = std::floor(level + UniformAt(kSeed + static_cast<uint32_t>(out.step.size())));
    }
    rounded.push_back(static_cast<int>(std::clamp(std::nearbyint(level), -levels, levels)));
    out.step.push_back(rounded.back() * double{scale});
  }
  for (size_t i = 0; i < BlockSizeOf(codec).bytes - kScaleBytes; ++i) {
    out.blocks.push_back(static_cast<std::byte>(
        codec == Codec::kInt8 ? rounded[i] : (rounded[i] + 8) | (rounded[i + 32] + 8) << 4));
  }
}

Coded EncodeByDefinition(Codec codec, Rounding rounding, const Values& from, const Values& to) {
  const size_t block = BlockSizeOf(codec).values;
  std::vector<float> step(RoundUp(from.size(), block));
  for (size_t i = 0; i < from.size(); ++i) step[i] = static_cast<float>(to[i] - from[i]);
  Coded coded;
  if (codec == Codec::kBf16) {
    for (const float value : step) {
      coded.step.push_back(RoundTo(DType::kBF16, value));
      AppendBf16(static_cast<float>(coded.step.back()), coded.blocks);
    }
    return coded;
  }
  for (size_t i = 0; i < step.size(); i += block) {
    AppendIntegerBlock(codec, rounding, std::span(step).subspan(i, block), coded);
  }
  return coded;
}

class Codecs : public testing::TestWithParam<int64_t> {
 protected:
  void SetUp() override { hwy::SetSupportedTargetsForTest(GetParam()); }
  void TearDown() override { hwy::SetSupportedTargetsForTest(0); }

  static void Check(Codec codec, Rounding rounding, DType dtype, const Values& from,
                    const Values& to) {
    SCOPED_TRACE(fmt::format("{} of {} {}", NameOf(codec), from.size(), NameOf(dtype)));
    const Coded expected = EncodeByDefinition(codec, rounding, from, to);
    const ByteVector base = Encode(dtype, from);
    const ByteVector target = Encode(dtype, to);
    ByteVector blocks(BlockSizeOf(codec).BytesFor(from.size()));
    ASSERT_TRUE(cpu::EncodeStep(codec, rounding, kSeed, {dtype, base.data()},
                                {dtype, target.data()}, from.size(), blocks.data()));
    ASSERT_EQ(blocks, expected.blocks);

    Values sums;
    for (size_t i = 0; i < from.size(); ++i) {
      sums.push_back(RoundTo(dtype, from[i] + expected.step[i]));
      if (dtype == DType::kF16 && sums.back() == 0) sums.back() = 0;  // It loses its sign.
    }
    ByteVector result(base.size());
    cpu::ApplyStep(codec, {dtype, base.data()}, blocks.data(), from.size(), result.data());
    ASSERT_EQ(result, Encode(dtype, sums));
  }
};

TEST_P(Codecs, GiveTheBitsOfTheirDefinition) {
  Random random(1);
  for (const Codec codec : {Codec::kBf16, Codec::kInt8, Codec::kInt4}) {
    for (const DType dtype : {DType::kF16, DType::kBF16, DType::kF32, DType::kF64}) {
      for (const size_t count : {1, 63, 256, 1100}) {
        for (const double spread : {1e-6, 1.0, 1e3}) {
          const Matrix ends = RandomMatrix(dtype, 2, count, random, 0, spread);
          Check(codec, Rounding::kNearest, dtype, ends[0], ends[1]);
          Check(codec, Rounding::kUnbiased, dtype, ends[0], ends[1]);
          Check(codec, Rounding::kUnbiased, dtype, ends[0], ends[0]);
        }
      }
    }
  }
}

TEST_P(Codecs, RefuseAStepThatIsNotFinite) {
  const ByteVector base = Encode(DType::kF64, Values(300, 0));
  ByteVector blocks(1024);
  for (const Codec codec : {Codec::kBf16, Codec::kInt8, Codec::kInt4}) {
    for (const double bad : {std::nan(""), -HUGE_VAL, 1e300, 3e38}) {
      Values to(300, 1);
      to[299] = bad;
      const ByteVector target = Encode(DType::kF64, to);
      EXPECT_FALSE(cpu::EncodeStep(codec, Rounding::kNearest, 0, {DType::kF64, base.data()},
                                   {DType::kF64, target.data()}, to.size(), blocks.data()))
          << NameOf(codec) << " of " << bad;
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Cpu, Codecs, testing::ValuesIn(hwy::SupportedAndGeneratedTargets()),
                         [](const auto& target) { return hwy::TargetName(target.param); });

}  // namespace
}  // namespace fedagg

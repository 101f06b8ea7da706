// Patches, the clients' copy of the model, and the parts that asynchronous rounds add to the
// aggregation.

#include <cmath>
#include <numbers>
#include <numeric>

#include "core/aggregate/rebase.h"
#include "core/compress/patch.h"
#include "server/aggregation/client_copy.h"
#include "server/aggregation/version_store.h"
#include "tests/support/matchers.h"
#include "tests/support/models.h"
#include "tests/support/temporary_folder.h"

namespace fedagg {
namespace {

using enum Coding;
using testing::ElementsAre;

Values Normal(size_t count, double deviation, Random& random) {
  Values values(count);
  for (double& value : values) {
    const double radius = std::sqrt(-2 * std::log(1 - random.Uniform(0, 1)));
    value = RoundTo(DType::kF32,
                    deviation * radius * std::cos(random.Uniform(0, 2 * std::numbers::pi)));
  }
  return values;
}

SealedModel VectorOf(const Values& values, DType dtype = DType::kF32) {
  return MakeModel({{{dtype, {values.size()}}, values}});
}

PatchFormat FormatOf(const Model& model, Codec codec) {
  const std::vector<bool> none(model.schema().tensors().size());
  return PatchFormat::For(model, codec, none, none);
}

Values RoundTrip(Codec codec, const Values& step, Rounding rounding) {
  const SealedModel zero = VectorOf(Values(step.size()));
  const PatchFormat format = FormatOf(*zero, codec);
  const Model patch = *EncodePatch(format, *zero, TensorViews::Of(*VectorOf(step)), rounding);
  return ValuesOf(*ApplyPatch(format, *zero, patch), 0);
}

double SquaredDistance(const Values& a, const Values& b) {
  double sum = 0;
  for (size_t i = 0; i < a.size(); ++i) sum += std::pow(a[i] - b[i], 2);
  return sum;
}

TEST(Patch, EachCodecKeepsToItsSizeAndItsError) {
  Random random(1);
  const Values step = Normal(1 << 16, 1e-3, random);
  for (const auto& [codec, ratio, error] : {std::tuple(Codec::kBf16, 2.0, 4e-6),
                                            {Codec::kInt8, 3.96, 2e-4},
                                            {Codec::kInt4, 7.5, 0.05}}) {
    const auto size = static_cast<double>(FormatOf(*VectorOf(step), codec).size());
    EXPECT_GE(4 * static_cast<double>(step.size()) / size, ratio);
    EXPECT_LT(SquaredDistance(RoundTrip(codec, step, Rounding::kUnbiased), step),
              error * SquaredDistance(step, Values(step.size())));
  }
}

TEST(Patch, Int4LosesNoSmallValueOnAverage) {
  Values step(1 << 16, 0.03125);
  for (size_t i = 0; i < step.size(); i += 64) step[i] = 7;  // So each level is 1.
  const auto sum_of_small = [&](Rounding rounding) {
    const Values decoded = RoundTrip(Codec::kInt4, step, rounding);
    return std::reduce(decoded.begin(), decoded.end()) - 7 * 1024;
  };
  EXPECT_EQ(sum_of_small(Rounding::kNearest), 0);
  EXPECT_NEAR(sum_of_small(Rounding::kUnbiased), 63 * 1024 * 0.03125, 180);  // Four deviations.
}

TEST(Patch, OnlyLargeFiniteWeightsBecomeSteps) {
  const auto tensor = [](DType dtype, size_t count, double value = 1) {
    return TensorValues{{dtype, {count}}, Values(count, value)};
  };
  const SealedModel model =
      MakeModel({tensor(DType::kF32, 256), tensor(DType::kF32, 255), tensor(DType::kI64, 300),
                 tensor(DType::kF32, 300), tensor(DType::kF32, 300), tensor(DType::kBF16, 512)});
  const std::vector<bool> buffers = {false, false, false, true, false, false};
  const std::vector<bool> frozen = {false, false, false, false, true, false};
  EXPECT_THAT(PatchFormat::For(*model, Codec::kInt8, buffers, frozen).codings,
              ElementsAre(kStep, kWhole, kWhole, kWhole, kFrozen, kStep));
  EXPECT_EQ(PatchFormat::For(*model, Codec::kBf16, buffers, frozen).codings[5], kWhole);
  Model masked = *model->Copy();
  masked.values<float>(0)[9] = -INFINITY;
  EXPECT_EQ(PatchFormat::For(masked, Codec::kInt8, buffers, frozen).codings[0], kWhole);
}

TEST(Patch, ItsBytesMayBeSplitAnywhere) {
  Random random(2);
  const auto make = [&] {
    return MakeModel({{{DType::kF32, {700}}, Normal(700, 1, random)},
                      {{DType::kF32, {0}}, {}},
                      {{DType::kI64, {1}}, {static_cast<double>(random.Below(99))}},
                      {{DType::kF64, {300}}, Normal(300, 1, random)}});
  };
  const SealedModel base = make();
  const SealedModel target = make();
  for (const Codec codec : {Codec::kBf16, Codec::kInt8, Codec::kInt4}) {
    const PatchFormat format = FormatOf(*base, codec);
    const Model patch = *EncodePatch(format, *base, TensorViews::Of(*target), Rounding::kNearest);
    const Model expected = *ApplyPatch(format, *base, patch);
    EXPECT_EQ(ValuesOf(expected, 2), ValuesOf(*target, 2));
    for (const size_t piece : {1, 7, 259}) {
      Model result = *base->Copy();
      PatchDecoder decoder = DecoderInto(result, format, *base);
      const Bytes bytes = patch.tensor(0);
      for (Rope rest({&bytes, 1}); !rest.empty();) {
        decoder.Take(rest.Take(std::min(piece, rest.size())));
      }
      EXPECT_EQ(Digest(result), Digest(expected)) << NameOf(codec) << " by " << piece;
    }
  }
}

TEST(Patch, AnAnswerIsMatchedByNameAndConverted) {
  const SealedModel base = MakeModel(
      {{{DType::kF32, {256}}, Values(256, 1), "weight"}, {{DType::kF32, {1}}, {0}, "bias"}});
  const SealedModel answer = MakeModel(
      {{{DType::kF64, {1}}, {5}, "bias"}, {{DType::kF64, {256}}, Values(256, 8), "weight"}});
  const PatchFormat format = FormatOf(*base, Codec::kInt4);
  const Model patch = *EncodePatch(format, *base, TensorViews::Of(*answer), Rounding::kUnbiased);
  const Model result = *ApplyPatch(format, *base, patch);
  EXPECT_EQ(ValuesOf(result, 0), Values(256, 8));
  EXPECT_THAT(ValuesOf(result, 1), ElementsAre(5));
  EXPECT_FALSE(
      EncodePatch(format, *base, TensorViews::Of(*VectorOf({1})), Rounding::kNearest).ok());
}

class Copy : public testing::Test {
 protected:
  GlobalModel AdvanceTo(const Values& values) {
    Model next = *first->Copy();
    std::ranges::copy(Encode(DType::kF32, values), next.tensor(0).begin());
    EXPECT_THAT(copy.Advance(0, *Seal(std::move(next)), FormatOf(*first, Codec::kInt4)), IsOk());
    return copy.ForClients(0);
  }

  SealedModel first = VectorOf(Values(4096));
  ClientCopy copy{[](SealedModel model) { return model; }};
};

TEST_F(Copy, ItsErrorStaysThatOfOneStep) {
  Random random(3);
  Values exact(4096);
  AdvanceTo(exact);
  for (int round = 1; round <= 300; ++round) {
    const Values step = Normal(exact.size(), 1, random);
    for (size_t i = 0; i < exact.size(); ++i) exact[i] = RoundTo(DType::kF32, exact[i] + step[i]);
    ASSERT_LT(SquaredDistance(ValuesOf(*AdvanceTo(exact).values, 0), exact), 0.02 * 4096) << round;
  }
}

TEST_F(Copy, ItOffersTheStepsThatAreSmallerThanTheModel) {
  Random random(4);
  std::vector<GlobalModel> models;
  models.reserve(10);
  for (int round = 0; round < 10; ++round) models.push_back(AdvanceTo(Normal(4096, 1, random)));
  const PatchSet& set = *models.back().patches;
  ASSERT_EQ(set.patches.size(), 7);
  Model model = *models[2].values->Copy();
  for (const PatchSet::Patch& patch : set.patches) {
    EXPECT_EQ(patch.base, ModelChecksums::Of(model, set.format).all);
    model = *ApplyPatch(set.format, model, *patch.bytes);
  }
  EXPECT_EQ(Digest(model), Digest(*models.back().values));
}

TEST_F(Copy, ItStartsAgainAfterAStepThatOverflows) {
  const Values large(4096, RoundTo(DType::kF32, 3e38));
  AdvanceTo(Values(4096, -large[0]));
  const GlobalModel model = AdvanceTo(large);
  EXPECT_EQ(ValuesOf(*model.values, 0), large);
  EXPECT_TRUE(model.patches->patches.empty());
}

TEST(Rebase, MovesTheStepsOfWeightsAndKeepsStatistics) {
  const auto make = [](const Values& weights, double statistic) {
    return *MakeModel({{{DType::kF16, {3}}, weights},
                       {{DType::kF32, {1}}, {statistic}},
                       {{DType::kI64, {1}}, {statistic}}})
                ->Copy();
  };
  Model update = make({3, 0, 60000}, 7);
  Model base = make({1, 0, 0}, 1);
  Model global = make({10, 0, 60000}, 2);
  for (Model* masked : {&base, &global}) masked->values<uint16_t>(0)[1] = 0xFC00;  // -infinity
  ASSERT_THAT(Rebase(update, base, global, {false, true, false}), IsOk());
  EXPECT_THAT(ValuesOf(update, 0), ElementsAre(12, 0, 65504));
  EXPECT_THAT(ValuesOf(update, 1), ElementsAre(7));
  EXPECT_THAT(ValuesOf(update, 2), ElementsAre(7));
}

TEST(VersionStore, SpillsWhatIsOverItsLimitWhileTheOthersAreInUse) {
  const TemporaryFolder folder;
  VersionStore versions(2 * 4000, folder.path());
  SealedModel first = *versions.Keep(VectorOf(Values(1000, 1)));
  const SealedModel second = VectorOf(Values(1000, 2));
  EXPECT_EQ(*versions.Keep(second), second);
  const SealedModel third = VectorOf(Values(1000, 3));
  const SealedModel spilled = *versions.Keep(third);
  EXPECT_NE(spilled, third);
  EXPECT_EQ(ValuesOf(*spilled, 0), Values(1000, 3));
  first.reset();
  EXPECT_EQ(*versions.Keep(third), third);
}

}  // namespace
}  // namespace fedagg

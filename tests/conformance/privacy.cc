// Tests the clipping and the noise of differential privacy.

#include <cmath>
#include <numeric>

#include "core/aggregate/aggregator.h"
#include "tests/conformance/conformance.h"

namespace fedagg {
namespace {

constexpr double kAlmostNoNoise = 1e-12;

SealedModel RowModel(DType dtype, const Values& values) {
  return MakeModel({{{dtype, {values.size()}}, values}});
}

// The weights differ, because they must not matter.
Result<SealedModel> PrivateRound(Aggregator& aggregator, const std::vector<SealedModel>& updates) {
  for (size_t i = 0; i < updates.size(); ++i) {
    aggregator.Add(std::to_string(i), static_cast<double>(1 + 100 * i), updates[i]);
  }
  return FEDAGG_TRY(aggregator.Finish()).model;
}

double LengthOf(const Values& step) {
  return std::sqrt(std::inner_product(step.begin(), step.end(), step.begin(), 0.0));
}

// Each missing update is a step of zero.
Values TrimmedMeanOfClippedSteps(const Values& global, Matrix rows, double clip, size_t cohort,
                                 ptrdiff_t trimmed) {
  for (Values& row : rows) {
    std::ranges::transform(row, global, row.begin(), std::minus());
    const double factor = std::min(1.0, clip / LengthOf(row));
    for (double& value : row) value *= factor;
  }
  Values next = global;
  for (size_t i = 0; i < next.size(); ++i) {
    Values column(cohort);
    for (size_t row = 0; row < rows.size(); ++row) column[row] = rows[row][i];
    std::ranges::sort(column);
    next[i] += std::accumulate(column.begin() + trimmed, column.end() - trimmed, 0.0) /
               static_cast<double>(std::ssize(column) - 2 * trimmed);
  }
  return next;
}

TEST_P(Conformance, APrivateRoundClipsEachStepAndDividesByTheCohort) {
  constexpr size_t kColumns = 3001;
  constexpr double kClip = 20;
  for (const DType dtype : kFloatTypes) {
    const Values global = RandomMatrix(dtype, 1, kColumns, random, 0, 0.1).front();
    Matrix rows = {global};
    for (const double spread : {0.01, 0.1, 2.0, 50.0}) {
      rows.push_back(RandomMatrix(dtype, 1, kColumns, random, 0, spread).front());
    }
    std::vector<SealedModel> updates;
    for (const Values& row : rows) updates.push_back(RowModel(dtype, row));
    for (const size_t trimmed : {0, 1}) {
      PipelineSpec spec = trimmed > 0 ? PipelineSpec{"trimmed-mean", trimmed} : PipelineSpec{};
      spec.privacy = {kClip, false, kAlmostNoNoise, 7};
      const auto aggregator =
          *Aggregator::Make(*Pipeline::Make(spec), *backend, RowModel(dtype, global));
      const auto next = PrivateRound(*aggregator, updates);
      ASSERT_THAT(next, IsOk());
      const Values expected =
          TrimmedMeanOfClippedSteps(global, rows, kClip, 7, static_cast<ptrdiff_t>(trimmed));
      // The lengths of the steps are summed partly in float32.
      EXPECT_TRUE(RoundedOnce(dtype, ValuesOf(**next, 0), expected, 1e8))
          << spec.rule << " on " << NameOf(dtype);
    }
  }
}

TEST_P(Conformance, ThePrivateNoiseOfEachRuleFollowsItsSensitivityAndNoSeed) {
  constexpr size_t kColumns = 600'000;  // More than go to a back end in one call.
  const SealedModel zeros = RowModel(DType::kF32, Values(kColumns));
  for (auto [spec, sensitivity] :
       {std::pair(PipelineSpec{}, 1.0 / 8), std::pair(PipelineSpec{"trimmed-mean", 2}, 1.0 / 4),
        std::pair(PipelineSpec{"centered-clipping", {}, {{"tau", 1.0}}}, 3.0 / 8)}) {
    spec.privacy = {0.5, false, 3, 8};
    spec.seed = 1;
    const auto draw = [&, &made_of = spec] {
      const auto aggregator = *Aggregator::Make(*Pipeline::Make(made_of), *backend, zeros);
      return ValuesOf(**PrivateRound(*aggregator, std::vector(5, zeros)), 0);
    };
    const Values noise = draw();
    const double length = 3 * 0.5 * sensitivity * std::sqrt(kColumns);
    EXPECT_NEAR(LengthOf(noise), length, 0.007 * length) << spec.rule;
    Values difference = draw();
    std::ranges::transform(difference, noise, difference.begin(), std::minus());
    EXPECT_NEAR(LengthOf(difference), std::sqrt(2) * length, 0.01 * length) << spec.rule;
  }
}

TEST_P(Conformance, APrivateRoundKeepsWhatItCannotNoise) {
  const auto model = [](double value) {
    return MakeModel({{{DType::kF32, {2}}, {value, value}, "weight"},
                      {{DType::kF32, {1}}, {value}, "running_mean"},
                      {{DType::kI64, {}}, {value}, "steps"},
                      {{DType::kBool, {}}, {value}, "flag"}});
  };
  for (PipelineSpec spec : {PipelineSpec{}, PipelineSpec{"trimmed-mean", 1}}) {
    spec.privacy = {10, false, kAlmostNoNoise, 3};
    spec.buffers = {{"running_mean"}};
    const auto aggregator = *Aggregator::Make(*Pipeline::Make(spec), *backend, model(0));
    const auto next = PrivateRound(*aggregator, std::vector(3, model(1)));
    ASSERT_THAT(next, IsOk());
    EXPECT_THAT(ValuesOf(**next, 0), testing::ElementsAre(1, 1));
    for (const size_t kept : {1, 2, 3}) EXPECT_EQ(ValuesOf(**next, kept).front(), 0) << kept;
  }
}

// The noise on the count changes each factor by 1%.
TEST_P(Conformance, APrivateClipAdaptsToTheMedianStep) {
  const SealedModel zero = RowModel(DType::kF32, {0});
  std::vector<SealedModel> updates;
  for (const double step : {0.5, 0.9, 1.0, 1.1, 80.0}) {
    updates.push_back(RowModel(DType::kF32, {step}));
  }
  const PipelineSpec spec{.privacy = NoiseSpec{0.1, true, 0.1, updates.size()}};
  const auto aggregator = *Aggregator::Make(*Pipeline::Make(spec), *backend, zero);
  const auto clip_after = [&](int rounds) {
    for (int round = 0; round < rounds; ++round) {
      aggregator->SetGlobal(zero);
      EXPECT_THAT(PrivateRound(*aggregator, updates), IsOk());
    }
    return aggregator->runner().privacy()->clip();
  };
  EXPECT_NEAR(std::log(clip_after(10) / 0.1), 1, 0.2);
  EXPECT_NEAR(clip_after(40), 1, 0.12);
}

}  // namespace
}  // namespace fedagg

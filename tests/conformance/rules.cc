// Tests the rules through an Aggregator, as the server runs them.

#include <cfloat>
#include <cmath>

#include "core/aggregate/aggregator.h"
#include "tests/conformance/conformance.h"

namespace fedagg {
namespace {

using testing::DoubleNear;
using testing::Each;
using testing::ElementsAre;

std::vector<PipelineSpec> RobustPipelines() {
  std::vector<PipelineSpec> specs = {{"monna", 1, {{"trusted", "0003"}}},
                                     {"median", 1, {}, {"nnm"}}};
  for (const char* rule : {"median", "trimmed-mean", "krum", "multi-krum", "bulyan",
                           "geometric-median", "meamed", "mda", "caf", "smea"}) {
    specs.push_back({rule, 1});
  }
  return specs;
}

std::string Name(size_t client) { return fmt::format("{:04}", client); }

// The updates arrive in reverse order of name, to show that the order of arrival does not matter.
// The last update is also the global model.
Result<RoundResult> RunRound(Backend& backend, const PipelineSpec& spec,
                             const std::vector<SealedModel>& updates, const Values& weights = {}) {
  const auto aggregator = *Aggregator::Make(*Pipeline::Make(spec), backend, updates.back());
  for (size_t i = updates.size(); i-- > 0;) {
    aggregator->Add(Name(i), weights.empty() ? 1 : weights[i], updates[i]);
  }
  return aggregator->Finish();
}

std::vector<SealedModel> Models(DType dtype, const Matrix& matrix) {
  std::vector<SealedModel> models;
  for (const Values& row : matrix) models.push_back(MakeModel({{{dtype, {row.size()}}, row}}));
  return models;
}

Values Apply(Backend& backend, const PipelineSpec& spec, DType dtype, const Matrix& matrix,
             const Values& weights = {}) {
  const auto aggregate = RunRound(backend, spec, Models(dtype, matrix), weights);
  EXPECT_THAT(aggregate, IsOk());
  return aggregate.ok() ? ValuesOf(*aggregate->model, 0) : Values();
}

TEST_P(Conformance, HalfPrecisionSurvivesLargeWeightsAndManyClients) {
  EXPECT_THAT(Apply(*backend, {}, DType::kF16, {{2}, {2}}, {40'000, 40'000}), ElementsAre(2));
  EXPECT_THAT(Apply(*backend, {}, DType::kF16, Matrix(1000, {1})), ElementsAre(1));
  EXPECT_THAT(Apply(*backend, {}, DType::kBF16, Matrix(1000, {1})), ElementsAre(1));
}

TEST_P(Conformance, AWeightCanBeCapped) {
  for (const std::vector<std::string>& pre : {std::vector<std::string>{}, {"clip"}}) {
    const PipelineSpec spec{"fedavg", {}, {{"max_weight", 3.0}}, pre};
    EXPECT_THAT(Apply(*backend, spec, DType::kF32, {{1}, {0}}, {1e9, 1}), ElementsAre(0.75));
  }
}

TEST_P(Conformance, RobustRulesIgnoreAnEnormousClientWithAnEnormousWeight) {
  const Values weights = {1e9, 1, 1, 1, 1, 1, 1};
  for (const auto& [dtype, far] : {std::pair(DType::kF32, 1e30),
                                   {DType::kBF16, -3e38},
                                   {DType::kF64, 1e152},
                                   {DType::kF64, 1e300}}) {
    Matrix matrix = RandomMatrix(dtype, 7, 50, random, 1, 0.01);
    matrix[0].assign(50, RoundTo(dtype, far));
    for (const PipelineSpec& spec : RobustPipelines()) {
      EXPECT_THAT(Apply(*backend, spec, dtype, matrix, weights), Each(DoubleNear(1, 0.02)))
          << spec.rule << " beside " << far;
    }
    EXPECT_THAT(Apply(*backend, {"centered-clipping", 1, {{"tau", 0.1}}}, dtype, matrix, weights),
                Each(DoubleNear(1, 0.03)));
  }
}

TEST_P(Conformance, StatisticsAndCountersAreNoWayRoundARobustRule) {
  std::vector<SealedModel> updates;
  for (const double honest : {0.0, 1.0, 2.0, 3.0, 4.0, 2.0, 3.0}) {
    updates.push_back(MakeModel({{{DType::kF32, {2}}, {0.5, 0.5}, "weight"},
                                 {{DType::kF32, {1}}, {honest == 0 ? 1e30 : honest}, "running_var"},
                                 {{DType::kI64, {}}, {honest == 1 ? 1e18 : 7}, "batches"}}));
  }
  for (const PipelineSpec& spec : RobustPipelines()) {
    const auto aggregate = RunRound(*backend, spec, updates);
    ASSERT_THAT(aggregate, IsOk());
    EXPECT_THAT(ValuesOf(*aggregate->model, 1), ElementsAre(3)) << spec.rule;
    EXPECT_THAT(ValuesOf(*aggregate->model, 2), ElementsAre(7)) << spec.rule;
  }
}

TEST_P(Conformance, KrumCountsNeighboursAsThePaperDoes) {
  const Matrix points = {{0}, {1}, {2}, {6}, {9}};
  EXPECT_THAT(Apply(*backend, {"krum", 1}, DType::kF32, points), ElementsAre(1));
  EXPECT_THAT(Apply(*backend, {"krum", 1, {{"neighbors", int64_t{3}}}}, DType::kF32, points),
              ElementsAre(2));
}

TEST_P(Conformance, KrumBreaksTiesByName) {
  const auto aggregate =
      RunRound(*backend, {"multi-krum", 0}, Models(DType::kF32, {{9}, {0}, {1}, {8}}));
  EXPECT_THAT(aggregate->kept, ElementsAre(Name(2), Name(3), Name(0), Name(1)));
  EXPECT_EQ(aggregate->scores.at(Name(0)), 1 + 64);
  EXPECT_EQ(aggregate->scores.at(Name(3)), 1 + 49);
}

TEST_P(Conformance, KrumMeasuresAcrossTensorsOfEveryFloatType) {
  // Each of the first four is far from the rest in just one tensor.
  std::vector<SealedModel> updates;
  for (size_t i = 0; i < 11; ++i) {
    std::vector<TensorValues> tensors;
    tensors.reserve(kFloatTypes.size());
    for (const DType dtype : kFloatTypes) {
      tensors.push_back({{dtype, {}}, {i == tensors.size() ? 100.0 : 1.0}});
    }
    updates.push_back(MakeModel(tensors));
  }
  const auto aggregate = RunRound(*backend, {"multi-krum", 4}, updates);
  for (size_t i = 0; i < 4; ++i) EXPECT_THAT(ValuesOf(*aggregate->model, i), ElementsAre(1));
}

// Returns the results of two rounds. The first update is far away, and another has no weight.
std::vector<RoundResult> TwoRoundsOfClipping(Backend& backend, DType dtype, bool streams) {
  Random random(4);
  const auto model = [&](double spread) {
    return MakeModel(
        {{{dtype, {700}}, RandomMatrix(dtype, 1, 700, random, 1, spread).front(), "a.weight"},
         {{dtype, {9}}, RandomMatrix(dtype, 1, 9, random, 5).front(), "running_var"},
         {{DType::kF32, {50}}, RandomMatrix(DType::kF32, 1, 50, random, 0, spread).front(), "b"},
         {{DType::kI64, {}}, {static_cast<double>(random.Below(1000))}, "steps"}});
  };
  Pipeline pipeline = *Pipeline::Make({"fedavg", {}, {{"max_weight", 4.0}}, {"clip"}});
  EXPECT_TRUE(pipeline.streams);
  pipeline.streams = streams;
  const auto aggregator = *Aggregator::Make(pipeline, backend, model(0.01));
  std::vector<RoundResult> results;
  while (results.size() < 2) {
    for (size_t i = 0; i < 6; ++i) {
      aggregator->Add(Name(i), static_cast<double>(5 - i), model(i == 0 ? 1000 : 0.1));
    }
    results.push_back(*aggregator->Finish());
  }
  return results;
}

TEST_P(Conformance, ClippingEachUpdateAsItArrivesGivesWhatBufferingDoes) {
  for (const DType dtype : kFloatTypes) {
    const auto streamed = TwoRoundsOfClipping(*backend, dtype, true);
    const auto buffered = TwoRoundsOfClipping(*backend, dtype, false);
    for (size_t round = 0; round < 2; ++round) {
      SCOPED_TRACE(fmt::format("{} in round {}", NameOf(dtype), round + 1));
      const auto expect_near = [&](size_t tensor, double tolerance) {
        EXPECT_THAT(
            ValuesOf(*streamed[round].model, tensor),
            testing::Pointwise(DoubleNear(tolerance), ValuesOf(*buffered[round].model, tensor)));
      };
      expect_near(0, std::max(Spacing(dtype, 1), 1e-8));
      expect_near(1, 0);
      expect_near(2, 1e-7);
      expect_near(3, 0);
      EXPECT_THAT(streamed[round].kept, testing::IsEmpty());
      ASSERT_EQ(streamed[round].scores.size(), 6);
      // Buffering measures from the aggregate after it is rounded to the dtype.
      const double tolerance = SizeOf(dtype) == 2 ? 1e-2 : 1e-5;
      for (const auto& [client, score] : buffered[round].scores) {
        EXPECT_NEAR(streamed[round].scores.at(client), score, tolerance * score) << client;
      }
    }
  }
}

TEST_P(Conformance, AStreamingClipTakesAnUpdateOfInfiniteLengthToTheGlobalModel) {
  const auto aggregate =
      RunRound(*backend, {.pre = {"clip"}}, Models(DType::kF64, {{DBL_MAX, 0}, {2, 1}, {1, 1}}));
  ASSERT_THAT(aggregate, IsOk());
  EXPECT_THAT(ValuesOf(*aggregate->model, 0), ElementsAre(4.0 / 3, 1));
  EXPECT_EQ(aggregate->scores.at(Name(0)), HUGE_VAL);
  EXPECT_NEAR(aggregate->scores.at(Name(1)), 4.0 / 9, 1e-12);
}

TEST_P(Conformance, AStreamingClipKeepsAHugeConstant) {
  const auto model = [](double weight) {
    return MakeModel({{{DType::kF64, {2}}, {-0x1p1023, weight}}});
  };
  const auto aggregator = *Aggregator::Make(*Pipeline::Make({.pre = {"clip"}}), *backend, model(0));
  aggregator->Add(Name(0), 1000, model(0.25));
  aggregator->Add(Name(1), 1000, model(0.75));
  const auto aggregate = aggregator->Finish();
  ASSERT_THAT(aggregate, IsOk());
  EXPECT_THAT(ValuesOf(*aggregate->model, 0), ElementsAre(-0x1p1023, 0.5));
  EXPECT_EQ(aggregate->scores.at(Name(0)), 0.0625);
}

TEST_P(Conformance, AnOverflowingMeanFailsTheRound) {
  EXPECT_THAT(RunRound(*backend, {}, Models(DType::kF64, {{DBL_MAX}, {DBL_MAX}})),
              FailsWith("overflowed: tensor 0: element 0 is infinite"));
}

}  // namespace
}  // namespace fedagg

// The rules through an Aggregator, as the server runs them.

#include <cfloat>
#include <cmath>

#include "core/aggregate/aggregator.h"
#include "core/aggregate/catalog.h"
#include "tests/conformance/conformance.h"
#include "tests/support/reference.h"

namespace fedagg {
namespace {

using testing::DoubleNear;
using testing::Each;
using testing::ElementsAre;

const std::vector<RuleSpec> kRobustRules = {
    {"median", 1}, {"trimmed-mean", 1}, {"krum", 1}, {"multi-krum", 1}};

std::string Name(size_t client) { return fmt::format("{:04}", client); }

// Updates arrive in reverse, so that nothing can depend on their coming in the order of names.
Result<Aggregate> RunRound(Backend& backend, const RuleSpec& spec,
                           const std::vector<SealedModel>& updates, const Values& weights = {}) {
  const auto rule = FEDAGG_TRY(MakeRule(spec)).rule;
  const auto aggregator =
      Aggregator::Make(*rule, backend, UpdateStore::Make(updates.front()->shared_schema()));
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

Values Apply(Backend& backend, const RuleSpec& spec, DType dtype, const Matrix& matrix,
             const Values& weights = {}) {
  const auto aggregate = RunRound(backend, spec, Models(dtype, matrix), weights);
  EXPECT_THAT(aggregate, IsOk());
  return aggregate.ok() ? ValuesOf(*aggregate->model, 0) : Values();
}

TEST_P(Conformance, RulesMatchTheirDefinitions) {
  for (const DType dtype : kFloatTypes) {
    for (const size_t n : {5, 6, 11, 32, 41}) {
      SCOPED_TRACE(fmt::format("{} rows of {}", n, NameOf(dtype)));
      const size_t f = (n - 3) / 2 - n / 8;
      const Matrix matrix = RandomMatrix(dtype, n, 77, random);
      const Values weights = RandomMatrix(DType::kF32, 1, n, random, 500, 499).front();
      const auto apply = [&](const char* rule) {
        return Apply(*backend, {rule, f}, dtype, matrix, weights);
      };
      EXPECT_TRUE(RoundedOnce(dtype, apply("fedavg"), reference::WeightedMean(matrix, weights)));
      EXPECT_TRUE(RoundedOnce(dtype, apply("median"), reference::Median(matrix)));
      EXPECT_TRUE(
          RoundedOnce(dtype, apply("trimmed-mean"), reference::WindowMean(matrix, f, n - 2 * f)));

      const std::vector<size_t> ranking = reference::KrumRanking(matrix, f);
      EXPECT_EQ(apply("krum"), matrix[ranking.front()]);
      Values kept(n, 0);
      for (size_t i = 0; i < n - f; ++i) kept[ranking[i]] = 1;
      EXPECT_TRUE(RoundedOnce(dtype, apply("multi-krum"), reference::WeightedMean(matrix, kept)));
    }
  }
}

TEST_P(Conformance, HalfPrecisionSurvivesLargeWeightsAndManyClients) {
  EXPECT_THAT(Apply(*backend, {}, DType::kF16, {{2}, {2}}, {40'000, 40'000}), ElementsAre(2));
  EXPECT_THAT(Apply(*backend, {}, DType::kF16, Matrix(1000, {1})), ElementsAre(1));
}

TEST_P(Conformance, RobustRulesIgnoreAnEnormousClientWithAnEnormousWeight) {
  Matrix matrix = RandomMatrix(DType::kF32, 7, 50, random, 1, 0.01);
  matrix[0].assign(50, RoundTo(DType::kF32, 1e30));
  for (const RuleSpec& spec : kRobustRules) {
    EXPECT_THAT(Apply(*backend, spec, DType::kF32, matrix, {1e9, 1, 1, 1, 1, 1, 1}),
                Each(DoubleNear(1, 0.01)))
        << spec.name;
  }
}

TEST_P(Conformance, StatisticsAndCountersAreNoWayRoundARobustRule) {
  std::vector<SealedModel> updates;
  for (const double honest : {0.0, 1.0, 2.0, 3.0, 4.0}) {
    updates.push_back(MakeModel({{{DType::kF32, {2}}, {0.5, 0.5}, "weight"},
                                 {{DType::kF32, {1}}, {honest == 0 ? 1e30 : honest}, "running_var"},
                                 {{DType::kI64, {}}, {honest == 1 ? 1e18 : 7}, "batches"}}));
  }
  for (const RuleSpec& spec : kRobustRules) {
    const auto aggregate = RunRound(*backend, spec, updates);
    ASSERT_THAT(aggregate, IsOk());
    EXPECT_THAT(ValuesOf(*aggregate->model, 1), ElementsAre(DoubleNear(2.5, 1.5))) << spec.name;
    EXPECT_THAT(ValuesOf(*aggregate->model, 2), ElementsAre(7)) << spec.name;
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
  // Each of the first three is far from the rest in just one tensor.
  std::vector<SealedModel> updates;
  for (size_t i = 0; i < 9; ++i) {
    std::vector<TensorValues> tensors;
    tensors.reserve(kFloatTypes.size());
    for (const DType dtype : kFloatTypes) {
      tensors.push_back({{dtype, {}}, {i == tensors.size() ? 100.0 : 1.0}});
    }
    updates.push_back(MakeModel(tensors));
  }
  const auto aggregate = RunRound(*backend, {"multi-krum", 3}, updates);
  for (size_t i = 0; i < 3; ++i) EXPECT_THAT(ValuesOf(*aggregate->model, i), ElementsAre(1));
}

TEST_P(Conformance, AnOverflowingMeanFailsTheRound) {
  EXPECT_THAT(RunRound(*backend, {}, Models(DType::kF64, {{DBL_MAX}, {DBL_MAX}})),
              FailsWith("overflowed: tensor 0: element 0 is infinite"));
}

}  // namespace
}  // namespace fedagg

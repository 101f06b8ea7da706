#include "core/aggregate/pipeline.h"

#include <set>

#include "core/aggregate/pipeline_runner.h"
#include "core/backend/cpu/cpu_backend.h"
#include "tests/support/matchers.h"
#include "tests/support/models.h"
#include "tests/support/reference.h"

namespace fedagg {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

struct Outcome {
  Values model;
  RuleScores ranking;
};

Outcome Propose(PipelineRunner& runner, const Matrix& matrix) {
  Outcome outcome{Values(matrix.front().size())};
  Batch batch{.weights = Values(matrix.size(), 1), .explain = true};
  std::vector<const std::byte*> rows;
  for (const Values& row : matrix) {
    batch.names.push_back(std::to_string(rows.size()));
    rows.push_back(reinterpret_cast<const std::byte*>(row.data()));
  }
  batch.blocks = {{{DType::kF64, rows, outcome.model.size()},
                   reinterpret_cast<std::byte*>(outcome.model.data())}};
  outcome.ranking = *runner.Propose(batch);
  return outcome;
}

Outcome Apply(const PipelineSpec& spec, const Matrix& matrix) {
  const auto backend = MakeCpuBackend();
  PipelineRunner runner(*Pipeline::Make(spec), *backend);
  return Propose(runner, matrix);
}

TEST(Pipeline, StatesItsBounds) {
  const auto least = [](const PipelineSpec& spec) { return Pipeline::Make(spec)->MinUpdates(); };
  for (const char* rule :
       {"median", "trimmed-mean", "meamed", "geometric-median", "mda", "caf", "smea"}) {
    EXPECT_EQ(least({rule, 0}), 3) << rule;
  }
  EXPECT_EQ(least({"median"}), 3);
  EXPECT_EQ(least({"centered-clipping", {}, {{"tau", 1.0}}}), 1);
  for (const char* rule :
       {"median", "trimmed-mean", "meamed", "geometric-median", "mda", "caf", "smea"}) {
    EXPECT_EQ(least({rule, 2}), 5) << rule;
  }
  EXPECT_EQ(least({"multi-krum", 2}), 7);
  EXPECT_EQ(least({"multi-krum", 2, {{"keep", int64_t{8}}}}), 10);
  EXPECT_EQ(least({"bulyan", 2}), 11);
  EXPECT_EQ(least({"fedavg", 2, {}, {"arc"}}), 5);
  EXPECT_EQ(least({"fedavg", 2, {}, {"nnm", "bucketing"}}), 5);
  EXPECT_EQ(least({"fedavg", 2, {}, {"bucketing", "nnm"}}), 9);
  EXPECT_THAT(Pipeline::Make({"krum", 1})->CheckCount(4),
              FailsWith("krum with f=1 needs 5 updates, got 4"));
  EXPECT_THAT(
      Pipeline::Make({"krum", 1, {{"bucket_size", int64_t{3}}}, {"bucketing"}})->CheckCount(12),
      FailsWith("bucketing with bucket_size=3, then krum with f=1 needs 13 updates"));
}

TEST(Pipeline, StreamsOnlyAMeanWhoseTransformsTakeOneUpdateAtATime) {
  EXPECT_TRUE(Pipeline::Make({})->streams);
  EXPECT_TRUE(Pipeline::Make({.pre = {"clip"}, .optimizer = "fedadam"})->streams);
  EXPECT_FALSE(Pipeline::Make({.rule = "median", .pre = {"clip"}})->streams);
  for (const char* other : {"arc", "nnm", "bucketing"}) {
    EXPECT_FALSE(Pipeline::Make({.byzantine = 1, .pre = {"clip", other}})->streams) << other;
  }
}

TEST(PipelineRunner, ListsTheStateOfItsStagesBlockByBlock) {
  const auto backend = MakeCpuBackend();
  PipelineRunner runner(
      *Pipeline::Make(
          {.rule = "centered-clipping", .options = {{"tau", 1.0}}, .optimizer = "fedadam"}),
      *backend);
  EXPECT_THAT(runner.State(), testing::IsEmpty());
  const std::vector<Block> blocks = {
      {{DType::kF16, {}, 3}}, {{DType::kI64, {}, 1}}, {{DType::kF64, {}, 2}}};
  ASSERT_THAT(runner.Resume(blocks, 1), IsOk());
  std::vector<std::string> names;
  for (const StateTensor& tensor : runner.State()) names.push_back(tensor.Name());
  EXPECT_THAT(names, ElementsAre("first_moment.0", "second_moment.0", "half_step.0",
                                 "first_moment.1", "second_moment.1", "half_step.1"));
}

TEST(Pipeline, CombinatorialRulesStateTheirLimits) {
  EXPECT_THAT(Pipeline::Make({"smea", 9})->CheckCount(20), IsOk());
  EXPECT_THAT(Pipeline::Make({"smea", 9})->CheckCount(21), FailsWith("has a limit of 20 updates"));
  EXPECT_THAT(Pipeline::Make({"smea", 1})->CheckCount(101),
              FailsWith("has a limit of 100 updates"));
  EXPECT_THAT(Pipeline::Make({"smea", 10}), FailsWith("over its limit of 200000"));
  EXPECT_THAT(Pipeline::Make({"smea", 1'000'000}), FailsWith("over its limit of 200000"));
  EXPECT_THAT(Pipeline::Make({"mda", 32}), IsOk());
  EXPECT_THAT(Pipeline::Make({"mda", 33}), FailsWith("its limit is f=32"));
}

TEST(Pipeline, ATrimShareIsRoundedDownButNeverToNothing) {
  Matrix column(100, {1});
  std::fill_n(column.begin(), 29, Values{1e30});
  EXPECT_THAT(Apply({"trimmed-mean", {}, {{"beta", 0.29}}}, column).model, ElementsAre(1));

  const auto pipeline = Pipeline::Make({"trimmed-mean", {}, {{"beta", 0.1}}});
  EXPECT_THAT(pipeline->CheckCount(9), FailsWith("round down to nothing) needs 10 updates"));
  EXPECT_THAT(pipeline->CheckCount(10), IsOk());
  EXPECT_THAT(Pipeline::Make({"trimmed-mean", 0})->warnings,
              ElementsAre(HasSubstr("trims nothing")));
}

TEST(Pipeline, RefusesBadSpecifications) {
  for (const char* rule :
       {"trimmed-mean", "krum", "multi-krum", "bulyan", "meamed", "mda", "monna", "caf", "smea"}) {
    EXPECT_THAT(Pipeline::Make({rule}), FailsWith(std::string(rule) + " needs --byzantine"));
  }
  const std::pair<PipelineSpec, const char*> cases[] = {
      {{"mean"}, "unknown rule 'mean': choose from fedavg, median"},
      {{.pre = {"nmm"}}, "unknown pre-aggregator 'nmm': choose from nnm"},
      {{.pre = {"nnm"}}, "nnm needs --byzantine"},
      {{.pre = {"arc"}}, "arc needs --byzantine"},
      {{"trimmed-mean", 1, {{"beta", 0.2}}}, "not both"},
      {{"trimmed-mean", {}, {{"beta", 0.5}}}, "below 0.5"},
      {{"median", {}, {{"tau", 1.0}}}, "takes no options, but got 'tau'"},
      {{"median", {}, {{"norm", 1.0}}, {"clip"}}, "the nearest is 'max_norm'"},
      {{"multi-krum", 1, {{"kept", int64_t{1}}}}, "the nearest is 'keep'"},
      {{"multi-krum", 1, {{"keep", 1.5}}}, "must be a whole number"},
      {{"multi-krum", 1, {{"keep", int64_t{-1}}}}, "must be a whole number"},
      {{"multi-krum", 1, {{"weighted", int64_t{1}}}}, "must be true or false"},
      {{"centered-clipping"}, "needs the option tau"},
      {{"centered-clipping", {}, {{"tau", 0.0}}}, "a number above 0"},
      {{"monna", 1}, "needs the option trusted"},
      {{"krum", 5000}, "over its limit of 8192"},
      {{.optimizer = "adam"}, "unknown optimizer 'adam'"},
      {{.optimizer_options = {{"tau", 1.0}}}, "optimizer none takes no options"},
      {{.optimizer = "fedadam", .optimizer_options = {{"beta1", 0.5}}}, "the nearest is 'beta_1'"},
      {{.optimizer = "fedavgm", .optimizer_options = {{"momentum", 1.0}}}, "below 1"},
  };
  for (const auto& [spec, cause] : cases) EXPECT_THAT(Pipeline::Make(spec), FailsWith(cause));
}

TEST(Buffers, AreFoundByNamePatternOrPosition) {
  std::vector<TensorSpec> tensors;
  for (const char* name :
       {"bn.weight", "bn.running_var", "layers[0].scale", "norm/moving_mean:0"}) {
    tensors.push_back({name, {DType::kF32, {}}});
  }
  const auto schema = *Schema::Make(tensors);
  const auto find = [&](std::vector<std::string> list) { return FindBuffers(list, *schema); };
  EXPECT_THAT(*FindBuffers({}, *schema), ElementsAre(false, true, false, true));
  EXPECT_THAT(*find({"none"}), testing::Each(false));
  EXPECT_THAT(*find({"layers[0].*", "0"}), ElementsAre(true, false, true, false));
  EXPECT_THAT(*find({"*n*n*n*"}), ElementsAre(false, true, false, true));
  EXPECT_THAT(find({"running_var"}), FailsWith("'running_var' matches none"));
  EXPECT_THAT(find({"4"}), FailsWith("'4' matches none"));
  EXPECT_THAT(
      FindBuffers({{"0"}}, **Schema::Make({schema->tensors().begin(), schema->tensors().end()},
                                          TensorOrder::kUnknown)),
      FailsWith("keeps no order"));
}

// Small whole numbers tie often, and their distances are exact.
TEST(Rules, BreakTiesAsTheirDefinitionsDo) {
  Random random(5);
  for (int trial = 0; trial < 300; ++trial) {
    const size_t n = 7 + random.Below(7);
    const size_t f = 1 + random.Below((n - 1) / 2);
    Matrix rows = RandomMatrix(DType::kF64, n, 1 + random.Below(4), random, 0, 3);
    for (Values& row : rows) std::ranges::transform(row, row.begin(), rint);
    EXPECT_THAT(Apply({"mda", f}, rows).ranking.kept,
                testing::UnorderedElementsAreArray(reference::MinimumDiameterSubset(rows, f)));
    const auto near = [](const Values& values) {
      return testing::Pointwise(testing::DoubleNear(1e-12), values);
    };
    EXPECT_THAT(Apply({"meamed", f}, rows).model, near(reference::MeanNearestMedian(rows, n - f)));
    EXPECT_THAT(Apply({"bulyan", 1}, rows).model, near(reference::Bulyan(rows, 1)));
  }
}

TEST(Rules, MdaFindsTheHonestAmongHundreds) {
  Random random(6);
  Matrix rows = RandomMatrix(DType::kF64, 32, 50, random, 1);
  for (const Values& row : RandomMatrix(DType::kF64, 268, 50, random)) rows.push_back(row);
  EXPECT_THAT(Apply({"mda", 32}, rows).ranking.kept,
              testing::AllOf(testing::SizeIs(268), testing::Each(testing::Ge(32))));
}

TEST(Rules, AllAgreeWithEqualUpdates) {
  for (const std::string_view rule : RuleNames()) {
    PipelineSpec spec{std::string(rule), 1};
    if (rule == "centered-clipping") spec.options["tau"] = 10.0;
    if (rule == "monna") spec.options["trusted"] = "3";
    EXPECT_THAT(Apply(spec, Matrix(8, {0.5, -3})).model, ElementsAre(0.5, -3)) << rule;
  }
}

TEST(Rules, TheGeometricMedianLeavesItsStartAndCanRestOnAnUpdate) {
  const auto near = [](double value) { return testing::DoubleNear(value, 1e-5); };
  EXPECT_THAT(Apply({"geometric-median"}, {{0, 0}, {2, 0}, {0, 2}, {2, 2}}).model,
              ElementsAre(near(1), near(1)));
  EXPECT_THAT(Apply({"geometric-median"}, {{0}, {0.1}, {0.2}, {5}, {50}, {60}, {70}}).model,
              ElementsAre(near(5)));
}

TEST(Rules, TheGeometricMedianIsTheSameAtAnyScaleAndInAnyOrder) {
  Random random(8);
  for (int trial = 0; trial < 30; ++trial) {
    Matrix rows = RandomMatrix(DType::kF64, 9, 50, random);
    const Values expected = reference::GeometricMedian(rows, Values(rows.size(), 1));
    const double scale = std::pow(10, trial);
    for (Values& row : rows) {
      std::ranges::transform(row, row.begin(), [&](double x) { return x * scale; });
    }
    std::swap(rows.front(), rows[random.Below(rows.size())]);
    Values actual = Apply({"geometric-median"}, rows).model;
    for (double& value : actual) value /= scale;
    EXPECT_THAT(actual, testing::Pointwise(testing::DoubleNear(1e-6), expected)) << scale;
  }
}

TEST(Pipeline, WarnsOfAModelThatDefeatsIt) {
  const auto warnings = [](const PipelineSpec& spec, DType dtype) {
    return Pipeline::Make(spec)->WarningsFor(
        **Schema::Make({{"0", {dtype, {2}}}, {"1", {dtype, {}}}}), {false, false});
  };
  EXPECT_THAT(warnings({"krum", 1}, DType::kI64), ElementsAre(HasSubstr("only the median")));
  EXPECT_THAT(warnings({"median"}, DType::kI64), ElementsAre());
  EXPECT_THAT(warnings({"krum", 1}, DType::kC64), ElementsAre());
  EXPECT_THAT(Pipeline::Make({"monna", 1, {{"trusted", "a"}}, {"bucketing"}})->warnings,
              ElementsAre(HasSubstr("whole bucket")));
}

TEST(Scores, NameClientsWhateverCameBeforeTheRule) {
  const Matrix rows = {{1}, {100}, {2}, {4}, {3}};
  const RuleScores median = Apply({"median"}, rows).ranking;
  EXPECT_THAT(median.kept, ElementsAre());
  EXPECT_THAT(median.scores, ElementsAre(4, 97 * 97, 1, 1, 0));

  const RuleScores mixed = Apply({"krum", 1, {}, {"nnm"}}, rows).ranking;
  EXPECT_THAT(mixed.kept, ElementsAre(2, 4, 0, 3));
  EXPECT_EQ(mixed.scores[1], 97.5 * 97.5);
}

TEST(Bucketing, ShufflesAnewEachRoundAndRepeatsOnlyWithASeed) {
  Matrix rows;
  for (int i = 0; i < 40; ++i) rows.push_back({std::sqrt(i)});
  const auto backend = MakeCpuBackend();
  const auto rounds = [&](std::optional<uint64_t> seed) {
    PipelineRunner runner(*Pipeline::Make({.rule = "median", .pre = {"bucketing"}, .seed = seed}),
                          *backend);
    Values medians;
    for (int round = 0; round < 10; ++round, runner.Commit()) {
      medians.push_back(Propose(runner, rows).model.front());
    }
    return medians;
  };
  const Values seeded = rounds(1);
  EXPECT_GT(std::set(seeded.begin(), seeded.end()).size(), 5);
  EXPECT_EQ(seeded, rounds(1));
  EXPECT_NE(seeded, rounds(2));
  EXPECT_NE(rounds({}), rounds({}));
}

TEST(Rules, MoNnaFollowsItsTrustedClientIntoABucket) {
  const Matrix rows = {{0}, {1}, {2}, {3}, {4}, {1000}};
  for (uint64_t seed = 0; seed < 10; ++seed) {
    const PipelineSpec spec{.rule = "monna",
                            .byzantine = 1,
                            .options = {{"trusted", "5"}},
                            .pre = {"bucketing"},
                            .seed = seed};
    EXPECT_THAT(Apply(spec, rows).ranking.kept, testing::Contains(5));
  }
}

}  // namespace
}  // namespace fedagg

// Seeded property tests that compare every rule and transform with its naive definition.

#include <cmath>
#include <numeric>

#include "core/aggregate/aggregate_finite.h"
#include "core/math/indices.h"
#include "tests/conformance/conformance.h"
#include "tests/support/reference.h"

namespace fedagg {
namespace {

using testing::DoubleNear;
using testing::Pointwise;

constexpr double kTau = 0.75;

struct Case {
  DType dtype;
  Matrix rows;
  Values weights;
  Values global;
  size_t f;
};

// Makes honest rows at different distances from the global model. Among them, at random positions,
// are f rows that are `far` times further away.
Case RandomCase(Random& random, DType dtype, size_t n, size_t columns, size_t f, double far) {
  Case made{dtype,
            {},
            RandomMatrix(DType::kF32, 1, n, random, 500, 499).front(),
            RandomMatrix(dtype, 1, columns, random).front(),
            f};
  for (size_t i = 0; i < n; ++i) {
    const double spread = (i < f ? far : 1) * random.Uniform(0.3, 1) / std::sqrt(columns);
    Values row = made.global;
    for (double& value : row) value = RoundTo(dtype, value + random.Uniform(-spread, spread));
    made.rows.insert(made.rows.begin() + static_cast<ptrdiff_t>(random.Below(i + 1)), row);
  }
  return made;
}

struct Definition {
  const char* rule;
  std::function<Values(const Case&)> naive;
  // Zero if the rule only chooses and averages. The result must then be rounded only once.
  double tolerance = 0;
  size_t max_rows = 1100;  // The most that the naive version can handle.
  size_t max_columns = 5000;
  ScalarMap options;
  std::function<Values(const Case&)> other_side_of_a_tie;
};

Values MeanOfBest(const Case& on, size_t count) {
  reference::Chosen best = reference::KrumRanking(on.rows, on.f);
  best.resize(count);
  return reference::MeanOf(on.rows, best);
}

std::vector<Definition> Definitions() {
  using namespace reference;  // NOLINT(google-build-using-namespace)
  return {
      {"fedavg", [](const Case& on) { return WeightedMean(on.rows, on.weights); }},
      {"median", [](const Case& on) { return Median(on.rows); }},
      {"trimmed-mean", [](const Case& on) { return TrimmedMean(on.rows, on.f); }},
      {"meamed", [](const Case& on) { return MeanNearestMedian(on.rows, on.rows.size() - on.f); }},
      {"krum", [](const Case& on) { return MeanOfBest(on, 1); }},
      {"multi-krum", [](const Case& on) { return MeanOfBest(on, on.rows.size() - on.f); }},
      {"bulyan", [](const Case& on) { return Bulyan(on.rows, on.f); }, 0, 130},
      {.rule = "monna",
       .naive =
           [](const Case& on) {
             return MeanOf(on.rows, Nearest(on.rows, 0, on.rows.size() - on.f));
           },
       .options = {{"trusted", "0"}}},
      {"mda", [](const Case& on) { return MeanOf(on.rows, MinimumDiameterSubset(on.rows, on.f)); },
       0, 17},
      {"smea",
       [](const Case& on) { return MeanOf(on.rows, SmallestEigenvalueSubset(on.rows, on.f)); }, 0,
       13, 17},
      // Each step of the filter magnifies rounding, so two steps may tie to only three digits.
      {.rule = "caf",
       .naive = [](const Case& on) { return Caf(on.rows, on.f, -1e-3); },
       .tolerance = 1e-4,
       .max_columns = 33,
       .other_side_of_a_tie = [](const Case& on) { return Caf(on.rows, on.f, 1e-3); }},
      {"geometric-median",
       [](const Case& on) { return GeometricMedian(on.rows, Values(on.rows.size(), 1)); }, 1e-5},
      {.rule = "centered-clipping",
       .naive = [](const Case& on) { return CenteredClipping(on.rows, on.global, kTau, 3); },
       .tolerance = 1e-6,
       .options = {{"tau", kTau}}},
  };
}

Values Aggregate(Backend& backend, const Pipeline& pipeline, const Case& on) {
  Matrix all = on.rows;
  all.push_back(on.global);
  const EncodedRows encoded(on.dtype, all);
  const auto schema = *Schema::Make({{"0", {on.dtype, {on.global.size()}}}});
  RawRound round{.schema = *schema, .reference = {encoded.rows().data.back()}};
  for (size_t i = 0; i < on.rows.size(); ++i) {
    round.updates.push_back({std::to_string(i), on.weights[i], {encoded.rows().data[i]}});
  }
  PipelineRunner runner(pipeline, backend);
  Output out(on.dtype, on.global.size());
  EXPECT_THAT(AggregateFinite(runner, round, std::array{out.data()}), IsOk());
  return out.values();
}

// The pipeline gets `given`. `seen` is what its rule should see after the transforms. Returns false
// if the case is outside the rule's limits, or too large for the naive version.
bool Check(Backend& backend, const Definition& definition, PipelineSpec spec, const Case& given,
           const Case& seen) {
  spec.rule = definition.rule;
  spec.byzantine = given.f;
  spec.options.insert(definition.options.begin(), definition.options.end());
  const Result<Pipeline> pipeline = Pipeline::Make(spec);
  if (seen.rows.size() > definition.max_rows || seen.global.size() > definition.max_columns ||
      !pipeline->CheckCount(given.rows.size()).ok()) {
    return false;
  }
  // Mixed rows are rounded to float32.
  const double tolerance = std::max(definition.tolerance, spec.pre.empty() ? 0 : 1e-6);
  const Values actual = Aggregate(backend, *pipeline, given);
  const auto matches = [&](const Values& expected) {
    const double size =
        std::max(1.0, std::sqrt(reference::SquaredDistance(expected, given.global)));
    return RoundedOnce(given.dtype, actual, expected, size * std::max(tolerance * 1e14, 10.0));
  };
  if (definition.other_side_of_a_tie && matches(definition.other_side_of_a_tie(seen))) return true;
  EXPECT_TRUE(matches(definition.naive(seen)))
      << fmt::format("{} on {} rows of {} {}", pipeline->Describe(), given.rows.size(),
                     given.global.size(), NameOf(given.dtype));
  return true;
}

TEST(Definitions, CoverEveryRule) {
  std::vector<std::string_view> covered;
  for (const Definition& definition : Definitions()) covered.emplace_back(definition.rule);
  EXPECT_THAT(covered, testing::UnorderedElementsAreArray(RuleNames()));
}

TEST_P(Conformance, RulesMatchTheirDefinitions) {
  constexpr auto kSizes = std::to_array<std::pair<size_t, size_t>>({{1, 1},
                                                                    {1, 70},
                                                                    {3, 9},
                                                                    {4, 17},
                                                                    {5, 1601},
                                                                    {7, 15},
                                                                    {8, 3100},
                                                                    {9, 7},
                                                                    {11, 16},
                                                                    {13, 8},
                                                                    {17, 65},
                                                                    {31, 33},
                                                                    {32, 130},
                                                                    {33, 31},
                                                                    {63, 9},
                                                                    {65, 17},
                                                                    {100, 12},
                                                                    {129, 19}});
  for (const Definition& definition : Definitions()) {
    size_t checked = 0;
    for (const DType dtype : kFloatTypes) {
      for (const auto& [n, columns] : kSizes) {
        const size_t f = random.Below((n - 1) / (random.Below(2) == 0 ? 2 : 4) + 1);
        const Case on = RandomCase(random, dtype, n, columns, f, random.Below(2) == 0 ? 1 : 5);
        checked += Check(*backend, definition, {}, on, on) ? 1 : 0;
      }
    }
    EXPECT_GE(checked, 24) << definition.rule;
  }
}

TEST_P(Conformance, RulesMatchTheirDefinitionsOnOverAThousandUpdates) {
  const Case on = RandomCase(random, DType::kF32, 1100, 13, 20, 3);
  for (const Definition& definition : Definitions()) {
    EXPECT_EQ(Check(*backend, definition, {}, on, on), definition.max_rows == 1100);
  }
}

TEST_P(Conformance, RulesMatchTheirDefinitionsBesideFarOutliers) {
  for (const double far : {1e3, 1e6, 1e12, 1e20, 1e30, 3e38}) {
    SCOPED_TRACE(far);
    Case on = RandomCase(random, DType::kF32, 11, 9, 2, far);
    for (const bool attacker_first : {false, true}) {
      const auto length = [&](const Values& row) {
        return reference::SquaredDistance(row, on.global);
      };
      if (attacker_first) {
        std::swap(on.rows.front(), *std::ranges::max_element(on.rows, {}, length));
      }
      for (const Definition& definition : Definitions()) {
        // Seen from an outlier, all honest rows are equally far away, to six digits.
        if (definition.options.contains("trusted") && length(on.rows.front()) > 1) continue;
        EXPECT_TRUE(Check(*backend, definition, {}, on, on));
      }
    }
  }
}

// Averages pairs of rows, after the shuffle that seed 7 gives in round one.
void Bucket(Case& on) {
  Random random = Random(7).Fork("bucketing").Fork(1);
  reference::Chosen order = Indices(on.rows.size());
  for (size_t i = order.size(); i > 1; --i) std::swap(order[i - 1], order[random.Below(i)]);
  Matrix means;
  Values weights;
  for (size_t i = 0; i < order.size(); i += 2) {
    const bool pair = i + 1 < order.size();
    means.push_back(reference::MeanOf(on.rows, {order[i], order[pair ? i + 1 : i]}));
    weights.push_back(on.weights[order[i]] + (pair ? on.weights[order[i + 1]] : 0));
  }
  on.rows = means;
  on.weights = weights;
}

TEST_P(Conformance, PreAggregatorsChainInAnyOrderBeforeAnyRule) {
  const std::vector<std::vector<std::string>> chains = {{"nnm"},
                                                        {"bucketing"},
                                                        {"clip"},
                                                        {"arc"},
                                                        {"arc", "nnm"},
                                                        {"nnm", "clip"},
                                                        {"clip", "bucketing"},
                                                        {"bucketing", "nnm"},
                                                        {"bucketing", "arc", "clip"}};
  for (const auto& chain : chains) {
    const bool bucketed = std::ranges::count(chain, "bucketing") > 0;
    for (const Definition& definition : Definitions()) {
      if (bucketed && definition.options.contains("trusted")) continue;  // Bucketing moves row 0.
      const DType dtype = kFloatTypes[random.Below(kFloatTypes.size())];
      const Case given = RandomCase(random, dtype, bucketed ? 23 : 12, 17, 2, 4);
      PipelineSpec spec{.pre = chain, .seed = 7};
      Case seen = given;
      for (const std::string& step : chain) {
        if (step == "nnm") seen.rows = reference::NearestNeighborMixing(seen.rows, seen.f);
        if (step == "bucketing") Bucket(seen);
        if (step == "arc") seen.rows = reference::AdaptiveClip(seen.rows, seen.global, seen.f);
        if (step == "clip") seen.rows = reference::Clip(seen.rows, seen.global, 0.3);
        if (step == "clip") spec.options["max_norm"] = 0.3;
      }
      EXPECT_TRUE(Check(*backend, definition, spec, given, seen));
    }
  }
}

TEST_P(Conformance, TheGeometricMedianCanBeWeighted) {
  const Case on = RandomCase(random, DType::kF32, 9, 40, 2, 5);
  const Pipeline pipeline = *Pipeline::Make({"geometric-median", {}, {{"weighted", true}}});
  EXPECT_THAT(Aggregate(*backend, pipeline, on),
              Pointwise(DoubleNear(1e-5), reference::GeometricMedian(on.rows, on.weights)));
}

TEST_P(Conformance, AnyRuleLeavesOutAValueThatIsNotFiniteWhereverItIs) {
  for (const Definition& definition : Definitions()) {
    for (const double bad : {std::nan(""), HUGE_VAL, -HUGE_VAL}) {
      const DType dtype = kFloatTypes[random.Below(kFloatTypes.size())];
      const Case clean =
          RandomCase(random, dtype, 8 + random.Below(2) * 9, 1 + random.Below(40), 1, 1);
      Case dirty = clean;
      dirty.rows.push_back(clean.global);
      dirty.rows.back()[random.Below(clean.global.size())] = bad;
      dirty.weights.push_back(static_cast<double>(random.Below(2)));
      const Pipeline pipeline = *Pipeline::Make({definition.rule, 1, definition.options});
      EXPECT_EQ(Aggregate(*backend, pipeline, dirty), Aggregate(*backend, pipeline, clean))
          << definition.rule;
    }
  }
}

}  // namespace
}  // namespace fedagg

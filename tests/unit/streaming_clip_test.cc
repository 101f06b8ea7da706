// `--pre clip` with `fedavg`, as the server runs it.

#include <cfloat>
#include <cmath>

#include "core/aggregate/sketch.h"
#include "core/backend/cpu/cpu_backend.h"
#include "server/aggregation/memory_plan.h"
#include "server/aggregation/round_aggregator.h"
#include "tests/support/matchers.h"
#include "tests/support/models.h"
#include "tests/support/reference.h"
#include "tests/support/temporary_folder.h"

namespace fedagg {
namespace {

constexpr size_t kStreamingColumns = 300'000;
constexpr size_t kStreamingClients = 5;

TEST(Sketcher, EstimatesADistanceWhateverThePatternOfTheValues) {
  constexpr size_t kColumns = 500'001;
  Random random(1);
  Matrix patterns = RandomMatrix(DType::kF32, 1, kColumns, random);
  patterns.emplace_back(kColumns, 0.25);
  patterns.emplace_back(kColumns);
  for (size_t i = 0; i < kColumns; i += 10) patterns.back()[i] = i < kColumns / 50 ? 100 : 1;
  const std::vector<std::byte> zeros(kColumns * sizeof(float));
  for (const Values& values : patterns) {
    const std::vector<std::byte> bytes = Encode(DType::kF32, values);
    const double exact = reference::SquaredDistance(values, Values(kColumns));
    double squared_errors = 0;
    constexpr int kSeeds = 40;
    for (uint64_t seed = 0; seed < kSeeds; ++seed) {
      const Sketcher sketcher(kColumns, Random(seed));
      Sketch sketch = sketcher.Zero();
      const size_t cut = random.Below(kColumns);
      sketcher.Add(DType::kF32, Bytes(bytes).first(cut * sizeof(float)), zeros, 0, sketch);
      sketcher.Add(DType::kF32, Bytes(bytes).subspan(cut * sizeof(float)), zeros, cut, sketch);
      squared_errors += std::pow(Sketcher::SquaredDistance(sketch, sketcher.Zero()) / exact - 1, 2);
    }
    EXPECT_LT(std::sqrt(squared_errors / kSeeds), 0.025);
  }
}

// A model with weights, a buffer, a counter, an infinity, and a mask of one huge constant.
Model StreamingModel(Random& random, double spread) {
  const SealedModel finite =
      MakeModel({{{DType::kF64, {kStreamingColumns}},
                  RandomMatrix(DType::kF64, 1, kStreamingColumns, random, 0, spread).front()},
                 {{DType::kF32, {4}}, RandomMatrix(DType::kF32, 1, 4, random, 2).front()},
                 {{DType::kI64, {}}, {static_cast<double>(random.Below(100))}},
                 {{DType::kF32, {4}}, Values(4, -FLT_MAX)}});
  Model model = *finite->Copy();
  model.values<double>(0)[7] = -HUGE_VAL;
  return model;
}

class StreamingClip : public testing::Test {
 protected:
  struct Run {
    RoundResult result;
    size_t max_held = 0;  // The most updates that were in memory or on disk after an Add.
  };

  Run TwoRounds() const {
    Random random(2);
    const auto global = std::make_shared<const Model>(StreamingModel(random, 1e-3));
    const auto rounds =
        *RoundAggregator::Make(setup, pipeline, global, {false, true, false, false});
    Run run;
    for (int round = 0; round < 2; ++round) {
      for (size_t i = 0; i < kStreamingClients; ++i) {
        rounds->Add(std::to_string(i), static_cast<double>(i + 1),
                    *Upload(rounds->target(), StreamingModel(random, i == 1 ? 10 : 2e-3)));
        const UpdateStore& store = *rounds->target().store;
        run.max_held = std::max(run.max_held, store.uploads_held() + store.uploads_spilled());
      }
      run.result = *rounds->Finish().aggregate;
    }
    return run;
  }

  bool Streams(size_t weights, size_t integers = 0) const {
    const auto schema =
        *Schema::Make({{"0", {DType::kF32, {weights}}}, {"1", {DType::kI32, {integers}}}});
    return PlanMemory(setup, pipeline, *schema, {false, false})->streams;
  }

  TemporaryFolder folder;
  AggregationSetup setup{.backends = {MakeCpuBackend()},
                         .max_updates = kStreamingClients,
                         .spill_folder = folder.path(),
                         .expected_updates = kStreamingClients};
  Pipeline pipeline = *Pipeline::Make({.pre = {"clip"}, .optimizer = "fedavgm", .seed = 1});
};

TEST_F(StreamingClip, HoldsNoUpdateAndGivesWhatBufferingDoes) {
  const Run in_memory = TwoRounds();
  setup.budget = MemoryBudget{size_t{3} << 20};  // No update fits, so each is spilled.
  const Run spilled = TwoRounds();
  pipeline.streams = false;
  const Run buffered = TwoRounds();
  EXPECT_EQ(buffered.max_held, kStreamingClients);

  for (const Run& streamed : {in_memory, spilled}) {
    EXPECT_EQ(streamed.max_held, 0);
    for (size_t tensor = 0; tensor < 4; ++tensor) {
      EXPECT_THAT(
          ValuesOf(*streamed.result.model, tensor),
          testing::Pointwise(testing::DoubleNear(1e-8), ValuesOf(*buffered.result.model, tensor)));
    }
    EXPECT_EQ(ValuesOf(*streamed.result.model, 0)[7], -HUGE_VAL);
    ASSERT_EQ(streamed.result.scores.size(), kStreamingClients);
    for (const auto& [client, score] : buffered.result.scores) {
      EXPECT_NEAR(streamed.result.scores.at(client), score, 0.06 * score) << client;
    }
  }
}

TEST_F(StreamingClip, BuffersWhereStreamingWouldSaveLittleOrWouldNotFit) {
  constexpr size_t kMillion = 1'000'000;
  EXPECT_TRUE(Streams(65'536));
  EXPECT_FALSE(Streams(60'000));
  EXPECT_FALSE(Streams(kMillion, kMillion));

  setup.budget = MemoryBudget{size_t{16} << 20};
  EXPECT_TRUE(Streams(kMillion));
  EXPECT_FALSE(Streams(3 * kMillion));  // The sum would take more than the budget.
  setup.expected_updates = 100;
  EXPECT_FALSE(Streams(kMillion));

  // The models and the momentum take 160 MB, and the sum would take 80 MB more.
  const auto with_limit = [](size_t bytes) {
    return MemoryBudget::Following({.bytes = bytes, .usable_bytes = bytes});
  };
  setup.budget = with_limit(400 * kMillion);
  EXPECT_TRUE(Streams(10 * kMillion));
  setup.budget = with_limit(200 * kMillion);
  EXPECT_FALSE(Streams(10 * kMillion));

  // Each update leaves 2 MB of integers behind, and more clients may join.
  setup.budget = with_limit(800 * kMillion);
  EXPECT_TRUE(Streams(10 * kMillion, kMillion / 2));
  setup.max_updates = 10'000;
  EXPECT_FALSE(Streams(10 * kMillion, kMillion / 2));
  EXPECT_TRUE(Streams(10 * kMillion));

  setup.deterministic = true;
  EXPECT_FALSE(Streams(kMillion));
}

}  // namespace
}  // namespace fedagg

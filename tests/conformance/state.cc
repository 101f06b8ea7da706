// Tests the state that is kept between rounds: the optimisers' moments, and centered clipping's
// step.

#include <cmath>

#include "core/aggregate/aggregator.h"
#include "tests/conformance/conformance.h"
#include "tests/support/reference.h"

namespace fedagg {
namespace {

using testing::DoubleNear;
using testing::ElementsAre;
using testing::Pointwise;

SealedModel Vector(DType dtype, const Values& values) {
  return MakeModel({{{dtype, {values.size()}}, values}});
}

class Federation {
 public:
  Federation(Backend& backend, const PipelineSpec& spec, SealedModel initial)
      : global_(std::move(initial)),
        aggregator_(*Aggregator::Make(*Pipeline::Make(spec), backend, global_)) {}

  Status Round(const std::vector<SealedModel>& updates, double step_scale = 1) {
    for (size_t i = 0; i < updates.size(); ++i) aggregator_->Add(std::to_string(i), 1, updates[i]);
    global_ = FEDAGG_TRY(aggregator_->Finish(step_scale)).model;
    return {};
  }

  Values global(size_t tensor = 0) const { return ValuesOf(*global_, tensor); }

 private:
  SealedModel global_;
  std::unique_ptr<Aggregator> aggregator_;
};

TEST_P(Conformance, AScaledStepComesBeforeTheOptimizerAndSparesTheBuffers) {
  const auto model = [](double weight, double statistic) {
    return MakeModel({{{DType::kF32, {2}}, {weight, -weight}, "weight"},
                      {{DType::kF32, {1}}, {statistic}, "running_mean"}});
  };
  for (const char* rule : {"fedavg", "median"}) {
    Federation federation(*backend, {.rule = rule, .optimizer = "fedavgm"}, model(8, 0));
    ASSERT_THAT(federation.Round({model(12, 1), model(16, 2), model(20, 3)}, 0.25), IsOk());
    EXPECT_THAT(federation.global(0), ElementsAre(10, -10));
    EXPECT_THAT(federation.global(1), ElementsAre(2));
    ASSERT_THAT(federation.Round({model(14, 1), model(14, 1), model(14, 1)}, 0.5), IsOk());
    EXPECT_NEAR(federation.global(0)[0], 10 + 2 + 0.9 * 2, 1e-5);
  }
}

// One coordinate of Algorithm 2 in Reddi et al., and of Hsu et al., with our defaults.
struct NaiveOptimizer {
  double Step(double delta) {
    if (name == "fedavgm") return m = 0.9 * m + delta;
    const double square = delta * delta;
    m = name == "fedadagrad" ? delta : 0.9 * m + 0.1 * delta;
    if (name == "fedadagrad") v += square;
    if (name == "fedadam") v = 0.99 * v + 0.01 * square;
    if (name == "fedyogi") v -= 0.01 * square * (v > square ? 1 : v < square ? -1 : 0);
    return (name == "fedyogi" ? 0.01 : 0.1) * m / (std::sqrt(v) + 1e-3);
  }

  std::string name;
  double m = 0;
  double v = 1e-6;
};

TEST_P(Conformance, OptimizersFollowThePapers) {
  constexpr size_t kColumns = 2500;
  for (const std::string name : {"fedavgm", "fedadam", "fedyogi", "fedadagrad"}) {
    for (const DType dtype : kFloatTypes) {
      // They agree on equal updates.
      const char* rule = random.Below(2) == 0 ? "fedavg" : "median";
      Federation federation(*backend, {.rule = rule, .optimizer = name},
                            Vector(dtype, Values(kColumns)));
      std::vector<NaiveOptimizer> naive(kColumns, {name});
      for (const double spread : {1e-3, 1.0, 1e-2, 0.3}) {
        const Values update = RandomMatrix(dtype, 1, kColumns, random, 0, spread).front();
        Values expected = federation.global();
        for (size_t i = 0; i < kColumns; ++i) expected[i] += naive[i].Step(update[i] - expected[i]);
        ASSERT_THAT(federation.Round(std::vector(3, Vector(dtype, update))), IsOk());
        EXPECT_TRUE(
            RoundedOnce(dtype, federation.global(), expected, dtype == DType::kF64 ? 1 : 2e7))
            << name << " on " << NameOf(dtype);
      }
    }
  }
}

TEST_P(Conformance, BuffersAndCountersBypassTheOptimizer) {
  const auto model = [](double value, double count) {
    return MakeModel({{{DType::kF64, {1}}, {value}, "conv.weight"},
                      {{DType::kF64, {1}}, {value}, "bn.running_var"},
                      {{DType::kF64, {1}}, {value}, "fc.weight"},
                      {{DType::kI64, {}}, {count}, "steps"}});
  };
  for (const char* rule : {"fedavg", "median"}) {
    for (const auto& [list, buffer] :
         {std::pair<BufferList, size_t>(std::nullopt, 1), {{{"fc.*"}}, 2}, {{{"0"}}, 0}}) {
      Federation federation(*backend, {.rule = rule, .optimizer = "fedadam", .buffers = list},
                            model(0.01, 0));
      ASSERT_THAT(federation.Round({model(0.005, 8), model(0.005, 9), model(0.005, 10)}), IsOk());
      for (size_t i = 0; i < 3; ++i) {
        EXPECT_EQ(federation.global(i).front() == 0.005, i == buffer) << i;
      }
      EXPECT_THAT(federation.global(3), ElementsAre(9));
    }
  }
}

TEST_P(Conformance, AFailedRoundLeavesTheMomentsAlone) {
  const PipelineSpec spec{.optimizer = "fedavgm",
                          .optimizer_options = {{"learning_rate", 2.0}, {"momentum", 0.5}}};
  Federation federation(*backend, spec, Vector(DType::kF16, {0}));
  ASSERT_THAT(federation.Round({Vector(DType::kF16, {1})}), IsOk());
  EXPECT_THAT(federation.Round({Vector(DType::kF16, {60'000})}), FailsWith("overflowed"));
  ASSERT_THAT(federation.Round({Vector(DType::kF16, {2})}), IsOk());
  EXPECT_THAT(federation.global(), ElementsAre(3));
}

TEST_P(Conformance, AMomentThatWouldOverflowFailsTheRoundAndLeavesNoTrace) {
  for (const std::string name : {"fedadam", "fedyogi", "fedadagrad"}) {
    Federation federation(*backend, {.optimizer = name}, Vector(DType::kF32, {0}));
    EXPECT_THAT(federation.Round({Vector(DType::kF32, {RoundTo(DType::kF32, 1e25)})}),
                FailsWith("overflowed"));
    ASSERT_THAT(federation.Round({Vector(DType::kF32, {1})}), IsOk());
    EXPECT_THAT(federation.global(), ElementsAre(DoubleNear(NaiveOptimizer{name}.Step(1), 1e-7)));
  }
}

TEST_P(Conformance, MomentumThatWouldFailEveryRoundIsDroppedWhereItIsOversized) {
  Federation federation(*backend, {.optimizer = "fedavgm"}, Vector(DType::kF16, {0, 0}));
  ASSERT_THAT(federation.Round({Vector(DType::kF16, {65'504, 10})}), IsOk());
  const Status failed = federation.Round({Vector(DType::kF16, {65'504, 10})});
  ASSERT_THAT(failed, FailsWith("momentum from an earlier round is dropped"));
  EXPECT_EQ(failed.error().code, ErrorCode::kTryAgain);
  ASSERT_THAT(federation.Round({Vector(DType::kF16, {65'504, 10})}), IsOk());
  EXPECT_THAT(federation.global(), ElementsAre(65'504, 19));
}

TEST_P(Conformance, CenteredClippingStartsFromItsLastStep) {
  Values global(20, 5);
  Values step(global.size());
  Federation federation(*backend, {"centered-clipping", {}, {{"tau", 0.5}}},
                        Vector(DType::kF64, global));
  for (int round = 0; round < 3; ++round) {
    const Matrix rows = RandomMatrix(DType::kF64, 5, global.size(), random, 9);
    std::vector<SealedModel> updates;
    for (const Values& row : rows) updates.push_back(Vector(DType::kF64, row));
    ASSERT_THAT(federation.Round(updates), IsOk());

    std::ranges::transform(global, step, step.begin(), std::plus());
    const Values next = reference::CenteredClipping(rows, step, 0.5, 3);
    EXPECT_THAT(federation.global(), Pointwise(DoubleNear(1e-12), next));
    std::ranges::transform(next, global, step.begin(), std::minus());
    global = next;
  }
}

}  // namespace
}  // namespace fedagg

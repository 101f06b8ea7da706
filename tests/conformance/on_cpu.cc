#include <oneapi/tbb/global_control.h>

#include <hwy/targets.h>

#include "core/aggregate/pipeline_runner.h"
#include "core/backend/cpu/cpu_backend.h"
#include "tests/conformance/conformance.h"
#include "tests/support/reference.h"

namespace fedagg {
namespace {

// One back end for each instruction set in the build. Sets that this processor lacks are skipped.
std::vector<BackendUnderTest> InstructionSets() {
  const int64_t supported = hwy::SupportedTargets();
  std::vector<BackendUnderTest> backends;
  for (int64_t rest = HWY_TARGETS; rest != 0; rest &= rest - 1) {
    const int64_t target = rest & -rest;
    const std::string name = hwy::TargetName(target);
    backends.push_back({name,
                        [=] { return (supported & target) != 0 ? "" : "no " + name + " here"; },
                        [=]() -> Result<std::unique_ptr<Backend>> {
                          hwy::SetSupportedTargetsForTest(target);
                          auto backend = MakeCpuBackend();
                          if (backend->Describe().starts_with(name)) return backend;
                          return Fail("asked for {}, got {}", name, backend->Describe());
                        }});
  }
  return backends;
}

INSTANTIATE_TEST_SUITE_P(Cpu, Conformance, testing::ValuesIn(InstructionSets()),
                         testing::PrintToStringParamName());

TEST(CpuBackend, ProductsDoNotDependOnTheNumberOfThreads) {
  Random random(2);
  const EncodedRows encoded(DType::kF32, RandomMatrix(DType::kF32, 5, 600'000, random));
  const auto measure = [&](size_t threads) {
    const tbb::global_control limit(tbb::global_control::max_allowed_parallelism, threads);
    SymmetricMatrix gram(4);
    EXPECT_THAT(MakeCpuBackend()->Gram(encoded.rows(), gram), IsOk());
    return Values{gram(0, 1), gram(2, 3), gram(1, 1)};
  };
  EXPECT_EQ(measure(1), measure(8));
}

// With these values, a Gram matrix summed in float32 would pick the wrong client.
TEST(CpuBackend, KrumRanksTenMillionNearlyEqualWeightsAsTheReferenceDoes) {
  constexpr size_t kColumns = 10'000'000;
  Random random(3);
  const Matrix matrix = RandomMatrix(DType::kF32, 5, kColumns, random, 0.05, 1e-4);
  const EncodedRows encoded(DType::kF32, matrix);
  Output out(DType::kF32, kColumns);
  const auto backend = MakeCpuBackend();
  PipelineRunner runner(*Pipeline::Make({"multi-krum", 0}), *backend);
  const auto ranking = runner.Propose({{{encoded.rows(), out.data()}}, Values(5, 1)});
  EXPECT_EQ(ranking->kept, reference::KrumRanking(matrix, 0));
}

// With this many updates, the filter multiplies a rounded matrix on several cores.
TEST(CpuBackend, CafOfManyUpdatesMatchesTheReference) {
  constexpr size_t kUpdates = 601;
  constexpr size_t kAttackers = 60;
  Random random(4);
  Matrix matrix = RandomMatrix(DType::kF32, kUpdates - kAttackers, 6, random);
  for (size_t i = 0; i < kAttackers; ++i) {
    matrix.push_back(RandomMatrix(DType::kF32, 1, 6, random, 3, i < 3 ? 1e30 : 20).front());
  }
  const EncodedRows encoded(DType::kF32, matrix);
  Output out(DType::kF32, 6);
  const auto backend = MakeCpuBackend();
  PipelineRunner runner(*Pipeline::Make({"caf", kAttackers}), *backend);
  ASSERT_THAT(runner.Propose({{{encoded.rows(), out.data()}}, Values(kUpdates, 1)}), IsOk());
  EXPECT_THAT(out.values(),
              testing::Pointwise(testing::DoubleNear(1e-4), reference::Caf(matrix, kAttackers, 0)));
}

}  // namespace
}  // namespace fedagg

// These tests are built with ThreadSanitizer, which detects a race within a block even if the
// result is correct.

#include <oneapi/tbb/global_control.h>

#include "tests/conformance/conformance.h"
#include "tests/cuda_sim/injected_bug.h"
#include "tests/cuda_sim/simulated.h"

// NOLINTNEXTLINE(bugprone-reserved-identifier, misc-use-internal-linkage)
extern "C" __attribute__((visibility("default"))) const char* __tsan_default_options() {
  return "halt_on_error=1";
}

namespace fedagg::sim {
namespace {

TEST_F(InjectedBug, AMissingBarrierIsARaceInEitherOrder) {
  for (const Schedule schedule : {Schedule::kOnlyWhatIsAwaited, Schedule::kNewestStreamFirst}) {
    Configure({schedule});
    EXPECT_DEATH(Run(ReadNeighbour<false>), "data race");
  }
}

TEST_F(InjectedBug, ReusingSharedMemoryNeedsASecondBarrier) {
  static constexpr auto kTwice = []<bool kBarrier>(int* out) {
    ReadNeighbour<true>(out);
    if (kBarrier) __syncthreads();
    ReadNeighbour<true>(out);
  };
  EXPECT_DEATH(Run([](int* out) { kTwice.operator()<false>(out); }), "data race");
  EXPECT_EQ(Run([](int* out) { kTwice.operator()<true>(out); }), 7);
}

// If there is a race, ThreadSanitizer ends the program.
TEST(Kernels, HaveNoRaces) {
  // TBB is not built for ThreadSanitizer.
  const tbb::global_control one(tbb::global_control::max_allowed_parallelism, 1);
  Configure({});
  const auto backend = *Open({0}, {.input = size_t{1} << 20, .run_columns = 512});
  Random random(5);
  for (const DType dtype : {DType::kF16, DType::kF32, DType::kF64}) {
    for (const auto& [n, columns] : {std::pair<size_t, size_t>(3, 1100),
                                     {33, 170},
                                     {40, 70},
                                     {100, 70},
                                     {200, 9},
                                     {300, 3},
                                     {1600, 3}}) {
      const EncodedRows encoded(dtype, RandomMatrix(dtype, n, columns, random));
      const Rows rows = encoded.rows();
      const Mixing mixing{{{{0, 0.5}, {1, 0.5}}, {{2, 1}}}, {0, 1}};
      Output out(dtype, columns);
      EXPECT_THAT(backend->OrderedMean(rows, {Window::kNearestMedian, n / 2}, out.data()), IsOk());
      if (n > 200) continue;
      SymmetricMatrix gram(n - 1);
      EXPECT_THAT(backend->Gram(rows, gram), IsOk());
      if (n > 40) continue;
      EXPECT_THAT(backend->Combine(rows, Values(n, 1), 1, out.data()), IsOk());
      Values norms(1);
      EXPECT_THAT(backend->Norms({rows, &mixing}, norms), IsOk());
      EXPECT_THAT((*NewSum(*backend, dtype, columns))->Add(std::array{rows.data[0]}, 1), IsOk());
    }
  }
}

}  // namespace
}  // namespace fedagg::sim

#include "cuda/cuda_backend.h"
#include "tests/conformance/conformance.h"
#include "tests/cuda_sim/simulator.h"

namespace fedagg {
namespace {

// Small enough that most cases reuse both lanes several times.
constexpr size_t kSmallTile = 2048;

Subject Simulated(std::string name, sim::Schedule schedule, size_t tile_values) {
  return {std::move(name), nullptr, [=] {
            sim::SetSchedule(schedule);
            return cuda::OpenCudaBackend(tile_values);
          }};
}

INSTANTIATE_TEST_SUITE_P(
    Simulator, Conformance,
    testing::Values(Simulated("Lazy", sim::Schedule::kOnlyWhatIsAwaited, kSmallTile),
                    Simulated("Reversed", sim::Schedule::kEverythingReversed, kSmallTile),
                    Simulated("ShippedTileSize", sim::Schedule::kOnlyWhatIsAwaited,
                              cuda::kDefaultTileValues)),
    testing::PrintToStringParamName());

// Each primitive once. Returns what they gave.
Result<Matrix> UseEverything(Backend& backend, const Rows& rows) {
  std::vector outputs(3, Output(rows.dtype, rows.columns));
  FEDAGG_TRY(backend.Combine(rows, Values(rows.count(), 1), 4, outputs[0].data()));
  FEDAGG_TRY(backend.OrderedMean(rows, {1, 2}, outputs[1].data()));
  const auto sum = FEDAGG_TRY(backend.NewRunningSum(rows.dtype, rows.columns));
  FEDAGG_TRY(sum->Add(rows.data[0], 3));
  FEDAGG_TRY(sum->Read(3, outputs[2].data()));
  DistanceMatrix distances(rows.count());
  FEDAGG_TRY(backend.Distances(rows, distances));
  return Matrix{outputs[0].values(), outputs[1].values(), outputs[2].values(), {distances(0, 3)}};
}

TEST(CudaBackend, ReportsAFailureAtAnyCallThenWorksAgainAndLeaksNothing) {
  Random random(4);
  const EncodedRows encoded(DType::kF32, RandomMatrix(DType::kF32, 4, 200, random));
  const Matrix expected = *UseEverything(**cuda::OpenCudaBackend(256), encoded.rows());

  size_t calls = 0;
  for (;; ++calls) {
    SCOPED_TRACE(calls);
    ASSERT_EQ(sim::LiveResources(), 0);
    sim::FailAfter(calls);
    const auto backend = cuda::OpenCudaBackend(256);
    const auto result = backend.ok() ? UseEverything(**backend, encoded.rows()) : backend.error();
    if (!sim::TakeFailure()) break;
    ASSERT_THAT(result, FailsWith(" failed while "));
    if (backend.ok()) {
      ASSERT_EQ(*UseEverything(**backend, encoded.rows()), expected);
    }
  }
  EXPECT_GT(calls, 100);
}

}  // namespace
}  // namespace fedagg

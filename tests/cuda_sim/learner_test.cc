// Compares the reference trainer's CUDA module with its CPU implementation.

#include <numeric>
#include <set>

#include "client/trainer/cpu_learner.h"
#include "client/trainer/gpu_learner.h"
#include "client/trainer/mlp.h"
#include "client/trainer/trainer.h"
#include "tests/cuda_sim/simulated.h"
#include "tests/support/matchers.h"
#include "tests/support/models.h"

namespace fedagg {
namespace {

using testing::FloatNear;
using testing::Pointwise;

Result<std::unique_ptr<Learner>> OpenLearner() { return FedaggLearnerModule()->open(2); }

Dataset RandomDataset(size_t count) {
  Random random(count);
  Dataset data{std::vector<uint8_t>(count * kPixels), std::vector<uint8_t>(count)};
  for (uint8_t& pixel : data.pixels) pixel = static_cast<uint8_t>(random.Below(128));
  for (uint8_t& label : data.labels) label = static_cast<uint8_t>(random.Below(kClasses));
  return data;
}

std::vector<float> Untrained() {
  Model mlp = *UntrainedMlp();
  return {WeightsOf(mlp).begin(), WeightsOf(mlp).end()};
}

void ExpectAlike(const Result<Score>& actual, const Score& expected) {
  ASSERT_THAT(actual, IsOk());
  EXPECT_NEAR(actual->loss, expected.loss, 1e-5 * expected.loss);
  EXPECT_NEAR(actual->squared_loss, expected.squared_loss, 1e-5 * expected.squared_loss);
  EXPECT_EQ(actual->correct, expected.correct);
}

TEST(CudaLearner, TrainsAndTestsAsTheCpuDoes) {
  const std::pair<size_t, size_t> sizes[] = {{1, 1}, {7, 3}, {135, 130}, {4, SIZE_MAX}};
  for (size_t i = 0; const sim::Schedule schedule : sim::kSchedules) {
    sim::Configure({schedule});
    const auto gpu = *OpenLearner();
    ASSERT_THAT(CheckAgainstCpu(*gpu), IsOk());
    const auto [count, batch_size] = sizes[i++];
    SCOPED_TRACE(count);
    const Dataset data = RandomDataset(count + 2);
    std::vector<size_t> order(count);
    std::iota(order.rbegin(), order.rend(), 2);
    const Examples examples{data.pixels, data.labels, order};

    CpuLearner cpu;
    std::vector<float> on_gpu = Untrained();
    std::vector<float> on_cpu = on_gpu;
    ExpectAlike(gpu->Train(Weights(on_gpu), examples, batch_size, 0.02F),
                *cpu.Train(Weights(on_cpu), examples, batch_size, 0.02F));
    EXPECT_THAT(on_gpu, Pointwise(FloatNear(1e-6F), on_cpu));
    EXPECT_NE(on_gpu, Untrained());
    ExpectAlike(gpu->Test(Weights(on_gpu), examples), *cpu.Test(Weights(on_cpu), examples));
  }
  EXPECT_EQ(sim::LiveResources(), 0);
}

TEST(CudaLearner, AFailureAtEachCallIsReportedAndLeavesTheWeightsAlone) {
  const Dataset data = RandomDataset(2);
  const std::vector<size_t> order = {1, 0};
  const std::vector<float> untrained = Untrained();
  std::set<std::string_view> failed_calls;
  for (const auto failure : {sim::Failure::kOnce, sim::Failure::kPermanent}) {
    for (size_t calls = 0;; ++calls) {
      ASSERT_EQ(sim::LiveResources(), 0);
      sim::Configure({});
      sim::FailAfter(calls, failure);
      std::vector<float> weights = untrained;
      const auto gpu = OpenLearner();
      const auto score =
          gpu.ok() ? (*gpu)->Train(Weights(weights), {data.pixels, data.labels, order}, 2, 1)
                   : gpu.error();
      const std::string_view call = sim::TakeFailure();
      if (call.empty()) break;
      failed_calls.insert(call);
      ASSERT_THAT(score, FailsWith(" failed while ")) << call;
      ASSERT_EQ(weights, untrained) << call;
    }
  }
  EXPECT_THAT(failed_calls,
              testing::IsSupersetOf({"cudaMalloc", "cudaLaunchKernelEx", "cublasSgemm",
                                     "cudaMemcpyAsync", "cudaStreamSynchronize"}));
}

TEST(CudaLearner, AfterAFaultAutoGoesOnWithTheCpuAndCudaFailsTheTask) {
  const auto fit = [](BackendChoice choice) {
    sim::Configure({});
    const auto client = MakeTrainer({.backend = choice}, {RandomDataset(3), RandomDataset(1)},
                                    choice == BackendChoice::kCpu ? nullptr : *OpenLearner());
    sim::FailAfter(20, sim::Failure::kPermanent);
    auto result = client->Fit(*client->Parameters(), {});
    sim::TakeFailure();
    return result;
  };
  EXPECT_EQ(ValuesOf(fit(BackendChoice::kAuto)->model, 0),
            ValuesOf(fit(BackendChoice::kCpu)->model, 0));
  EXPECT_THAT(fit(BackendChoice::kCuda), FailsWith(" failed while "));
  sim::Configure({});
}

}  // namespace
}  // namespace fedagg

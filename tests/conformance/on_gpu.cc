#include "client/trainer/gpu_learner.h"
#include "core/system/shared_library.h"
#include "cuda/nccl_api.h"
#include "tests/conformance/conformance.h"
#include "tests/conformance/real_gpu.h"

namespace fedagg {
namespace {

BackendUnderTest OnGpus(std::string name, const std::vector<int>& devices, TileLimits limits = {}) {
  return {std::move(name), [=] { return WhyNoGpu(devices.back()); },
          [=] { return OpenRealGpus(devices, limits); }};
}

auto Gpus() {
  return testing::Values(OnGpus("Cuda", {0}),
                         OnGpus("SmallTiles", {0}, {.input = 8192, .run_columns = 256}),
                         OnGpus("TwoSharesOfOneGpu", {0, 0}), OnGpus("TwoGpus", {0, 1}));
}

INSTANTIATE_TEST_SUITE_P(Gpu, Conformance, Gpus(), testing::PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(Gpu, OnDevices, Gpus(), testing::PrintToStringParamName());

class Learning : public testing::TestWithParam<BackendChoice> {};
INSTANTIATE_TEST_SUITE_P(Gpu, Learning,
                         testing::Values(BackendChoice::kAuto, BackendChoice::kCuda));

// Opening the GPU learner also compares its results with the CPU's.
TEST_P(Learning, TheTrainerTakesTheGpu) {
  if (const std::string why = WhyNoGpu(0); !why.empty()) GTEST_SKIP() << why;
  const auto learner = ChooseGpuLearner(GetParam());
  ASSERT_THAT(learner, IsOk());
  EXPECT_NE(*learner, nullptr);
}

TEST(Nccl, TheRealLibraryHasAllThatWeCall) {
  const auto library = SharedLibrary::Load("libnccl.so.2");
  if (!library.ok()) GTEST_SKIP() << library.error().message;
  const auto nccl = cuda::LoadNccl();
  ASSERT_THAT(nccl, IsOk());
  EXPECT_STREQ(nccl->get_error_string(0), "no error");
}

}  // namespace
}  // namespace fedagg

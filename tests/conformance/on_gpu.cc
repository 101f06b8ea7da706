#include "client/trainer/gpu_learner.h"
#include "core/backend/loader.h"
#include "core/base/shared_library.h"
#include "cuda/nccl_api.h"
#include "tests/conformance/conformance.h"

namespace fedagg {
namespace {

#ifdef HAVE_CUDA_MODULE
constexpr bool kHaveModule = true;
#else
constexpr bool kHaveModule = false;
#endif

// Asks the driver, not the module: a module that fails on a real GPU must not pass as "no GPU".
std::string WhyNoGpu(int number) {
  if (!kHaveModule) return "built without the CUDA module";
  const auto driver = SharedLibrary::Load("libcuda.so.1");
  if (!driver.ok()) return "no NVIDIA driver";
  const auto init = driver->Find<int(unsigned)>("cuInit");
  const auto count_devices = driver->Find<int(int*)>("cuDeviceGetCount");
  int count = 0;
  if (init.ok() && count_devices.ok() && (*init)(0) == 0) (*count_devices)(&count);
  return number < count ? "" : fmt::format("no GPU {}", number);
}

// The module is found as the program finds it, since both lie one folder below the build's top.
Subject OnGpus(std::string name, const std::vector<int>& devices) {
  return {std::move(name), [=] { return WhyNoGpu(devices.back()); },
          [=]() -> Result<std::unique_ptr<Backend>> {
            return FEDAGG_TRY(FindCudaModule())->open(devices);
          }};
}

auto Gpus() {
  return testing::Values(OnGpus("Cuda", {0}), OnGpus("TwoSharesOfOneGpu", {0, 0}),
                         OnGpus("TwoGpus", {0, 1}));
}

INSTANTIATE_TEST_SUITE_P(Gpu, Conformance, Gpus(), testing::PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(Gpu, OnDevices, Gpus(), testing::PrintToStringParamName());

class Learning : public testing::TestWithParam<BackendChoice> {};
INSTANTIATE_TEST_SUITE_P(Gpu, Learning,
                         testing::Values(BackendChoice::kAuto, BackendChoice::kCuda));

// Opening it compares it with the CPU.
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

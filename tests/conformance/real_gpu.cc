#include "tests/conformance/real_gpu.h"

#include "core/backend/loader.h"
#include "core/system/shared_library.h"

namespace fedagg {

#ifdef HAVE_CUDA_MODULE
constexpr bool kHaveModule = true;
#else
constexpr bool kHaveModule = false;
#endif

// Asks the driver and not the module. A module that fails on a real GPU must fail the tests, and
// must not make them skip.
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

Result<std::unique_ptr<Backend>> OpenRealGpus(const std::vector<int>& devices, TileLimits limits) {
  return FEDAGG_TRY(FindCudaModule())->open(devices, limits);
}

}  // namespace fedagg

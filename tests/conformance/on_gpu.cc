#include "core/backend/loader.h"
#include "core/base/shared_library.h"
#include "tests/conformance/conformance.h"

namespace fedagg {
namespace {

#ifndef CUDA_MODULE
#define CUDA_MODULE ""
#endif

// Asks the driver, not the module: a module that fails on a real GPU must not pass as "no GPU".
std::string WhyNoGpu() {
  if (std::string_view(CUDA_MODULE).empty()) return "built without the CUDA Toolkit";
  const auto driver = SharedLibrary::Load("libcuda.so.1");
  if (!driver.ok()) return "no NVIDIA driver";
  const auto init = driver->Find<int(unsigned)>("cuInit");
  return init.ok() && (*init)(0) == 0 ? "" : "no GPU";
}

INSTANTIATE_TEST_SUITE_P(Gpu, Conformance,
                         testing::Values(Subject{"Cuda", WhyNoGpu,
                                                 [] { return LoadBackendModule(CUDA_MODULE); }}),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace fedagg

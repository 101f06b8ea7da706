#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "core/backend/module.h"
#include "core/modules/modules.h"

namespace fedagg {

struct BackendOptions {
  BackendChoice choice = BackendChoice::kAuto;
  std::vector<int> devices;  // As CUDA numbers them. None means the first.
};

// What may be used: at least one.
struct Backends {
  std::unique_ptr<Backend> cpu;
  std::unique_ptr<Backend> gpu;
  std::string why;                     // There is only one, if so.
  size_t (*device_bytes)() = nullptr;  // As in BackendModule, and valid after these have gone.
};

// Fails if devices are named that would not be used.
Status CheckDevices(const BackendOptions& options);

// kAuto never fails, but logs why it has no GPU; and kCuda gives no CPU to fall back on.
Result<Backends> OpenBackends(const BackendOptions& options);

// `folder` is as for LocateCudaModule.
Result<const BackendModule*> FindCudaModule(const std::filesystem::path& folder = {});
Result<const BackendModule*> LoadBackendModule(const std::filesystem::path& path);

// Fails unless the back end passes a check against the CPU.
Result<std::unique_ptr<Backend>> OpenChecked(const BackendModule& module, std::vector<int> devices);

}  // namespace fedagg

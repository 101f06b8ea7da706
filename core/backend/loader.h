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
  std::vector<int> devices;  // CUDA's device numbers. If empty, device 0 is used.

  // A program that loads the server as a library sets these two.
  std::filesystem::path modules;  // See LocateCudaModule.
  bool shares_gpu = false;        // Other libraries may use the GPU, so its context must stay.
};

// The back ends that a run may use. At least one is not null.
struct Backends {
  std::unique_ptr<Backend> cpu;
  std::unique_ptr<Backend> gpu;
  std::string why;          // If there is only one back end, the reason for that.
  bool shares_gpu = false;  // As in BackendOptions.

  // This is BackendModule::allocated_bytes. It stays valid after the back ends are destroyed.
  size_t (*device_bytes)() = nullptr;
};

// Fails if the options name GPUs but choose the CPU.
Status CheckDevices(const BackendOptions& options);

// With kAuto this never fails: it logs the reason if the GPU cannot be used. With kCuda the result
// has no CPU back end to fall back on.
Result<Backends> OpenBackends(const BackendOptions& options);

// Finds and loads the CUDA module. See LocateCudaModule for `folder`.
Result<const BackendModule*> FindCudaModule(const std::filesystem::path& folder = {});
Result<const BackendModule*> LoadBackendModule(const std::filesystem::path& path);

// Opens the module's back end. Fails unless it passes the self-check against the CPU.
Result<std::unique_ptr<Backend>> OpenChecked(const BackendModule& module, std::vector<int> devices);

}  // namespace fedagg

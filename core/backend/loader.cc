#include "core/backend/loader.h"

#include "core/backend/cpu/cpu_backend.h"
#include "core/backend/self_check.h"
#include "core/log/log.h"

namespace fedagg {
namespace {

std::vector<int> OrFirst(std::vector<int> devices) {
  if (devices.empty()) devices = {0};
  return devices;
}

}  // namespace

Status CheckDevices(const BackendOptions& options) {
  if (options.devices.empty() || options.choice != BackendChoice::kCpu) return {};
  return Fail("--devices names GPUs, but only the CPU is to be used: add --backend cuda");
}

Result<Backends> OpenBackends(const BackendOptions& options) {
  Backends backends{.why = "chosen with --backend", .shares_gpu = options.shares_gpu};
  if (options.choice != BackendChoice::kCuda) backends.cpu = MakeCpuBackend();
  if (options.choice == BackendChoice::kCpu) return backends;

  const Result<const BackendModule*> module = FindCudaModule(options.modules);
  auto gpu = module.ok() ? OpenChecked(**module, options.devices) : module.error();
  if (gpu.ok()) {
    backends.gpu = *std::move(gpu);
    backends.device_bytes = (*module)->allocated_bytes;
  } else if (options.choice == BackendChoice::kAuto) {
    if (module.ok() && !options.shares_gpu) (*module)->release(OrFirst(options.devices));
    // A user who names devices expects them to be used, so that case gets a warning.
    backends.why = "not using CUDA: " + gpu.error().message;
    Log(options.devices.empty() ? LogLevel::kInfo : LogLevel::kWarning, backends.why);
  } else {
    return Fail("cannot use CUDA: {}", gpu.error().message);
  }
  return backends;
}

Result<const BackendModule*> FindCudaModule(const std::filesystem::path& folder) {
  return LoadBackendModule(FEDAGG_TRY(LocateCudaModule(kBackendModuleFile, folder)));
}

Result<const BackendModule*> LoadBackendModule(const std::filesystem::path& path) {
  return LoadModule<BackendModule>(path, "FedaggBackendModule", kBackendModuleVersion);
}

Result<std::unique_ptr<Backend>> OpenChecked(const BackendModule& module,
                                             std::vector<int> devices) {
  std::unique_ptr<Backend> backend = FEDAGG_TRY(module.open(OrFirst(std::move(devices)), {}));
  FEDAGG_TRY(CheckAgainst(*MakeCpuBackend(), *backend)
                 .In(fmt::format("the self-check failed on {}", backend->Describe())));
  return backend;
}

}  // namespace fedagg

#include "core/backend/loader.h"

#include "core/backend/cpu/cpu_backend.h"
#include "core/backend/self_check.h"
#include "core/base/file.h"
#include "core/base/log.h"
#include "core/base/shared_library.h"

namespace fedagg {

Result<BackendChoice> ParseBackendChoice(std::string_view text) {
  if (text == "auto") return BackendChoice::kAuto;
  if (text == "cpu") return BackendChoice::kCpu;
  if (text == "cuda") return BackendChoice::kCuda;
  return Fail("'{}' is not auto, cpu or cuda", text);
}

Result<Backends> OpenBackends(const BackendOptions& options) {
  Backends backends;
  if (options.choice != BackendChoice::kCuda) backends.cpu = MakeCpuBackend();
  if (options.choice == BackendChoice::kCpu) return backends;

  const Result<const BackendModule*> module = FindCudaModule();
  auto gpu = module.ok() ? OpenChecked(**module, options.devices) : module.error();
  if (gpu.ok()) {
    backends.gpu = *std::move(gpu);
  } else if (options.choice == BackendChoice::kAuto) {
    // Whoever names devices expects them to be used.
    Log(options.devices.empty() ? LogLevel::kInfo : LogLevel::kWarning,
        "not using CUDA: " + gpu.error().message);
  } else {
    return Fail("cannot use CUDA: {}", gpu.error().message);
  }
  return backends;
}

Result<const BackendModule*> FindCudaModule(const std::filesystem::path& folder) {
  // The module pulls in cuBLAS, which is slow to load and large, so ask for the driver first.
  FEDAGG_TRY(SharedLibrary::Load("libcuda.so.1").In("no NVIDIA driver"));

  const std::filesystem::path modules =
      folder.empty() ? FEDAGG_TRY(ProgramPath()).parent_path() / FEDAGG_MODULES_FROM_PROGRAM
                     : folder;
  const auto path = (modules / "libfedagg_cuda.so").lexically_normal();
  if (std::error_code ignored; !std::filesystem::exists(path, ignored)) {
    return Fail("there is no {}: build fedagg on a machine with the CUDA Toolkit", path.string());
  }
  return LoadBackendModule(path);
}

Result<const BackendModule*> LoadBackendModule(const std::filesystem::path& path) {
  const auto library = FEDAGG_TRY(SharedLibrary::Load(path).In("the module does not load"));
  const BackendModule* module = FEDAGG_TRY(
      library.Find<decltype(FedaggBackendModule)>("FedaggBackendModule").In(path.string()))();
  if (std::string_view(module->version) != kBackendModuleVersion) {
    return Fail("{} is version {}, but this program needs {}", path.string(), module->version,
                kBackendModuleVersion);
  }
  return module;
}

Result<std::unique_ptr<Backend>> OpenChecked(const BackendModule& module,
                                             std::vector<int> devices) {
  if (devices.empty()) devices = {0};
  std::unique_ptr<Backend> backend = FEDAGG_TRY(module.open(devices));
  FEDAGG_TRY(CheckAgainst(*MakeCpuBackend(), *backend)
                 .In(fmt::format("the self-check failed on {}", backend->Describe())));
  return backend;
}

}  // namespace fedagg

#include "core/modules/modules.h"

#include "core/io/file.h"

namespace fedagg {

Result<BackendChoice> ParseBackendChoice(std::string_view text) {
  if (text == "auto") return BackendChoice::kAuto;
  if (text == "cpu") return BackendChoice::kCpu;
  if (text == "cuda") return BackendChoice::kCuda;
  return Fail("'{}' is not auto, cpu or cuda", text);
}

Result<std::filesystem::path> ModulePath(std::string_view file,
                                         const std::filesystem::path& folder) {
  const std::filesystem::path modules =
      folder.empty() ? FEDAGG_TRY(ProgramPath()).parent_path() / FEDAGG_MODULES_FROM_PROGRAM
                     : folder;
  auto path = (modules / file).lexically_normal();
  if (Exists(path)) return path;
  return Fail("there is no {}: build fedagg on a machine with the CUDA Toolkit", path.string());
}

Result<std::filesystem::path> LocateCudaModule(std::string_view file,
                                               const std::filesystem::path& folder) {
  // A module is large and slow to load, so check for the driver first.
  FEDAGG_TRY(SharedLibrary::Load("libcuda.so.1").In("no NVIDIA driver"));
  return ModulePath(file, folder);
}

}  // namespace fedagg

#pragma once

#include <filesystem>
#include <string_view>

#include "core/base/result.h"
#include "core/system/shared_library.h"

// Finding and loading the CUDA modules, which are built from the `cuda` folder.
namespace fedagg {

inline constexpr std::string_view kBackendModuleFile = "libfedagg_cuda.so";
inline constexpr std::string_view kLearnerModuleFile = "libfedagg_cuda_learner.so";

enum class BackendChoice { kAuto, kCpu, kCuda };

Result<BackendChoice> ParseBackendChoice(std::string_view text);

// Returns the path of a module, or fails if the file is missing. It looks in only one place: in
// `folder` if that is given, and otherwise relative to the program. It never uses the working
// directory or the environment.
Result<std::filesystem::path> ModulePath(std::string_view file,
                                         const std::filesystem::path& folder = {});

// Like ModulePath, but also fails if there is no NVIDIA driver.
Result<std::filesystem::path> LocateCudaModule(std::string_view file,
                                               const std::filesystem::path& folder = {});

// Loads a module, and returns what its function `entry` returns. Fails unless the module's version
// equals `version`, because the program and the module pass C++ objects to each other.
template <typename Module>
Result<const Module*> LoadModule(const std::filesystem::path& path, const char* entry,
                                 std::string_view version) {
  const auto library = FEDAGG_TRY(SharedLibrary::Load(path).In("the module does not load"));
  const Module* module = FEDAGG_TRY(library.Find<const Module*()>(entry).In(path.string()))();
  if (module->version == version) return module;
  return Fail("{} is version {}, but this program needs {}", path.string(), module->version,
              version);
}

}  // namespace fedagg

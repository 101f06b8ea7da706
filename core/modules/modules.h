#pragma once

#include <filesystem>
#include <string_view>

#include "core/base/result.h"
#include "core/system/shared_library.h"

// Finding and loading the modules that `cuda` builds.
namespace fedagg {

inline constexpr std::string_view kBackendModuleFile = "libfedagg_cuda.so";
inline constexpr std::string_view kLearnerModuleFile = "libfedagg_cuda_learner.so";

enum class BackendChoice { kAuto, kCpu, kCuda };

Result<BackendChoice> ParseBackendChoice(std::string_view text);

// A module is looked for in one place: in `folder` if that is given, else relative to the program;
// not in the working directory, and not through the environment.
Result<std::filesystem::path> ModulePath(std::string_view file,
                                         const std::filesystem::path& folder = {});

// The same, but fails without an NVIDIA driver.
Result<std::filesystem::path> LocateCudaModule(std::string_view file,
                                               const std::filesystem::path& folder = {});

// C++ objects cross the boundary, so this goes no further unless the module is of `version`.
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

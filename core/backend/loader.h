#pragma once

#include <filesystem>
#include <memory>
#include <string>

#include "core/backend/backend.h"

namespace fedagg {

enum class BackendChoice { kAuto, kCpu, kCuda };

struct OpenedBackend {
  std::unique_ptr<Backend> backend;
  std::string fallback_reason;  // Why kAuto did not get CUDA; else empty.
};

// kAuto never fails, and kCuda never falls back. The CUDA module is looked for in one place,
// relative to the program: not in the working directory, and not through the environment.
Result<OpenedBackend> OpenBackend(BackendChoice choice);

Result<std::unique_ptr<Backend>> LoadBackendModule(const std::filesystem::path& path);

}  // namespace fedagg

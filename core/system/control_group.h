#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>

namespace fedagg {

// The lowest limits that this process's control groups (cgroups, version 1 or 2) set. A field is
// empty if there is no limit.
struct ControlGroupLimits {
  // Reads the folders proc and sys under `root`.
  static ControlGroupLimits Read(const std::filesystem::path& root);

  std::optional<double> cores;
  std::optional<int64_t> memory_bytes;
};

}  // namespace fedagg

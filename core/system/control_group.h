#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>

namespace fedagg {

// The tightest limits that this process's control groups set, of either version.
struct ControlGroupLimits {
  // Reads the /proc and /sys under `root`.
  static ControlGroupLimits Read(const std::filesystem::path& root);

  std::optional<double> cores;
  std::optional<int64_t> memory_bytes;
};

}  // namespace fedagg

#pragma once

#include <filesystem>
#include <optional>

#include "core/base/scalar.h"

// The parts of the probe. Each reads the /proc, /sys and so on under `root`.
namespace fedagg::probe {

// cpu_family, cpu_model and cpu_mhz.
ScalarMap Processor(const std::filesystem::path& root);

// board, board_family, power_mode and temperature_celsius.
ScalarMap Board(const std::filesystem::path& root);

// The tightest that this process's control groups set, of either version.
struct Limits {
  static Limits Read(const std::filesystem::path& root);

  std::optional<double> cores;
  std::optional<int64_t> memory_bytes;
};

}  // namespace fedagg::probe

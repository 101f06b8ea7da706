#pragma once

#include <filesystem>

#include "core/base/scalar.h"

// The parts of the probe. Each reads the /proc, /sys and so on under `root`.
namespace fedagg::probe {

// cpu_family, cpu_model and cpu_mhz.
ScalarMap Processor(const std::filesystem::path& root);

// board, board_family, power_mode and temperature_celsius.
ScalarMap Board(const std::filesystem::path& root);

}  // namespace fedagg::probe

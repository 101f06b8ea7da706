#pragma once

#include <filesystem>

#include "core/base/scalar.h"

// The parts of the probe. Each part reads /proc, /sys and other system folders under `root`.
namespace fedagg::probe {

// Returns the properties cpu_family, cpu_model and cpu_mhz.
ScalarMap Processor(const std::filesystem::path& root);

// Returns the properties board, board_family, power_mode and temperature_celsius.
ScalarMap Board(const std::filesystem::path& root);

}  // namespace fedagg::probe

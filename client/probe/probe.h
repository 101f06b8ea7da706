#pragma once

#include <filesystem>

#include "core/base/scalar.h"

// The properties by which a server ranks its clients. What cannot be found out is left out.
namespace fedagg {

// cpu_*, ram_* and the board's, from the /proc and /sys under `root`.
ScalarMap ProbeHost(const std::filesystem::path& root = "/");

// gpu_* and vram_*, of the visible NVIDIA GPU with the most free memory. The driver is loaded now,
// so a machine without one just has a gpu_count of 0.
ScalarMap ProbeGpus(const std::filesystem::path& root = "/", const char* driver = "libcuda.so.1");

inline ScalarMap ProbeHardware() {
  ScalarMap properties = ProbeHost();
  properties.merge(ProbeGpus());
  return properties;
}

}  // namespace fedagg

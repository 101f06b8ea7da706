#pragma once

#include <filesystem>
#include <optional>

#include "core/base/clock.h"
#include "core/base/scalar.h"

// Finds the hardware properties by which a server ranks its clients. A property that cannot be
// found is left out. docs/client.md lists the keys.
namespace fedagg {

inline constexpr const char* kCudaDriver = "libcuda.so.1";

// Returns the cpu_* and ram_* properties, and those of the board. It reads the /proc and /sys
// folders under `root`.
ScalarMap ProbeHost(const std::filesystem::path& root = "/");

// Returns the gpu_* and vram_* properties of one visible NVIDIA GPU. That is the GPU number
// `index`, or by default the GPU with the most free memory. The driver is loaded at run time, so a
// machine without the driver reports a gpu_count of 0.
//
// A child process queries the driver. This process does not start CUDA, so it may still fork or set
// CUDA_VISIBLE_DEVICES afterwards. If the child fails or takes longer than `patience`, a warning is
// logged and the result is empty.
ScalarMap ProbeGpus(const std::filesystem::path& root = "/", const char* driver = kCudaDriver,
                    std::optional<int64_t> index = std::nullopt,
                    Duration patience = std::chrono::seconds(30));

// Returns the properties of both ProbeHost and ProbeGpus.
inline ScalarMap ProbeHardware(std::optional<int64_t> gpu_index = std::nullopt) {
  ScalarMap properties = ProbeHost();
  properties.merge(ProbeGpus("/", kCudaDriver, gpu_index));
  return properties;
}

}  // namespace fedagg

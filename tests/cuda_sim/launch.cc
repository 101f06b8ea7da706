// Checks that each launch is valid, and that kernels load only from memory that they may read.

#include <algorithm>
#include <cstdint>

#include "tests/cuda_sim/block.h"
#include "tests/cuda_sim/device_builtins.h"
#include "tests/cuda_sim/machine.h"

namespace fedagg::sim {
namespace {

bool WithinLimits(dim3 grid, dim3 block) {
  const size_t threads = size_t{block.x} * block.y * block.z;
  return std::min({grid.x, grid.y, grid.z}) > 0 && grid.x <= INT32_MAX &&
         std::max(grid.y, grid.z) <= 65535 && threads > 0 && threads <= 1024 && block.z <= 64;
}

void CheckReachable(const void* start, size_t size) {
  const std::optional<int> owner = Machine::Get().OwnerOf(start, size);
  if (!owner) Misuse("a kernel was given a host pointer");
  if (owner != Machine::current()) Misuse("a kernel was given another device's pointer");
}

}  // namespace

cudaError_t QueueKernel(const cudaLaunchConfig_t& config, const std::vector<const void*>& pointers,
                        std::function<void()> thread) {
  Machine& machine = Machine::Get();
  if (!WithinLimits(config.gridDim, config.blockDim)) {
    return machine.Remember(cudaErrorInvalidConfiguration);
  }
  if (config.dynamicSmemBytes > size_t{48} << 10) return machine.Remember(cudaErrorInvalidValue);
  machine.CheckCurrent(config.stream);
  for (const void* pointer : pointers) {
    if (pointer != nullptr) CheckReachable(pointer, 1);
  }
  if (const cudaError_t error = machine.InjectInRuntime("cudaLaunchKernelEx")) return error;
  ++machine.counts.launches;
  const auto run = [config, body = std::move(thread)] {
    RunGrid(config, body, Machine::Get().setup);
  };
  machine.Queue(config.stream, {run});
  return cudaSuccess;
}

}  // namespace fedagg::sim

uint4 __ldg(const uint4* from) {  // NOLINT(bugprone-reserved-identifier)
  fedagg::sim::Machine& machine = fedagg::sim::Machine::Get();
  if (reinterpret_cast<uintptr_t>(from) % sizeof(uint4) != 0)
    fedagg::sim::Misuse("a misaligned load");
  if (!machine.memory(*machine.open_device()).Holds(from, sizeof(uint4)) &&
      !machine.registered.IsMapped(from, sizeof(uint4))) {
    fedagg::sim::Misuse("a load outside the device's memory");
  }
  return *from;
}

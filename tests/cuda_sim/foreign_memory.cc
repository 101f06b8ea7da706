// Lets a test that has loaded the simulated module act as another library with arrays on a GPU.

#include <cstring>

#include "tests/cuda_sim/machine.h"

using fedagg::sim::Machine;

#pragma GCC visibility push(default)
// NOLINTBEGIN(misc-use-internal-linkage)
extern "C" {

void* SimulatorAllocate(int device, size_t bytes) {
  return Machine::Get().memory(device).Allocate(bytes + 1);
}

void SimulatorFree(int device, void* block) { Machine::Get().memory(device).Free(block); }

// The real module links its own CUDA runtime. So a failure here must not set the module's last
// error.
bool SimulatorCopy(int device, void* to, const void* from, size_t bytes) {
  if (Machine::Get().Inject(__func__, true, true)) return false;
  Machine::Get().Open(device);
  std::memcpy(to, from, bytes);
  Machine::Get().Open(std::nullopt);
  return true;
}

// Returns the calling thread's current device.
int* SimulatorCurrentDevice() { return &Machine::current(); }

size_t SimulatorBytesOverTheBus() {
  return Machine::Get().counts.bytes_to_devices + Machine::Get().counts.bytes_to_host;
}

void SimulatorFault() { fedagg::sim::FailAfter(0, fedagg::sim::Failure::kPermanent); }

// This also clears an earlier fault.
void SimulatorRunOutOfMemory(bool out) {
  fedagg::sim::Configure(out ? fedagg::sim::Setup{.device_bytes = 0} : fedagg::sim::Setup{});
}
}
// NOLINTEND(misc-use-internal-linkage)
#pragma GCC visibility pop

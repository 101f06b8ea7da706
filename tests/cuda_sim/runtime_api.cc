// The part of the CUDA runtime that the module calls.

#include <cstring>

#include "tests/cuda_sim/machine.h"

using fedagg::sim::Arena;
using fedagg::sim::Machine;
using fedagg::sim::Misuse;

namespace {

cudaError_t Allocate(Arena& arena, void** block, size_t size) {
  if (Machine::Get().ShouldFail()) return cudaErrorMemoryAllocation;
  *block = arena.Allocate(size);
  return cudaSuccess;
}

// The real calls wait for the device too.
cudaError_t Free(Arena& arena, void* block) {
  Machine::Get().WaitForAll();
  if (block != nullptr) arena.Free(block);
  return cudaSuccess;
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
const char* cudaGetErrorString(cudaError_t error) {
  return error == cudaErrorMemoryAllocation ? "out of memory" : "simulated fault";
}

cudaError_t cudaGetDeviceCount(int* count) {
  if (Machine::Get().ShouldFail()) return cudaErrorNoDevice;
  *count = 1;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  if (Machine::Get().ShouldFail() || device != 0) return cudaErrorInvalidDevice;
  *properties = {.name = "simulator (not a GPU)"};
  return cudaSuccess;
}

cudaError_t cudaMalloc(void** block, size_t size) {
  return Allocate(Machine::Get().device, block, size);
}

cudaError_t cudaMallocHost(void** block, size_t size) {
  return Allocate(Machine::Get().pinned, block, size);
}

cudaError_t cudaFree(void* block) { return Free(Machine::Get().device, block); }

cudaError_t cudaFreeHost(void* block) { return Free(Machine::Get().pinned, block); }

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned /*flags*/) {
  if (Machine::Get().ShouldFail()) return cudaErrorUnknown;
  *stream = &Machine::Get().streams.emplace_front();
  return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  Machine::Get().Wait(stream);
  Machine::Get().streams.remove_if([&](const CUstream_st& live) { return &live == stream; });
  return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  Machine::Get().Wait(stream);
  return Machine::Get().ShouldFail() ? cudaErrorLaunchFailure : cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t size, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  Machine& machine = Machine::Get();
  const bool up = kind == cudaMemcpyHostToDevice;
  if (!up && kind != cudaMemcpyDeviceToHost) Misuse("a kind of copy that is not modelled");
  if (!machine.device.Holds(up ? to : from, size)) Misuse("a copy outside device memory");
  if (!machine.pinned.Holds(up ? from : to, size)) Misuse("a copy outside pinned memory");
  if (machine.ShouldFail()) return cudaErrorUnknown;
  machine.Queue(stream, [=] { std::memcpy(to, from, size); });
  return cudaSuccess;
}

cudaError_t cudaMemsetAsync(void* to, int value, size_t size, cudaStream_t stream) {
  Machine& machine = Machine::Get();
  if (!machine.device.Holds(to, size)) Misuse("a fill outside device memory");
  if (machine.ShouldFail()) return cudaErrorUnknown;
  machine.Queue(stream, [=] { std::memset(to, value, size); });
  return cudaSuccess;
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

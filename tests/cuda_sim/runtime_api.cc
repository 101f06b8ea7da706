// Simulates the calls of the CUDA runtime that the module makes.

#include <cstring>
#include <utility>

#include "tests/cuda_sim/machine.h"

using fedagg::sim::Machine;
using fedagg::sim::Misuse;

// Returns from the calling function with an error, if a failure is to be injected at this call.
#define MAY_FAIL(...)                                                                  \
  if (const cudaError_t error = Machine::Get().InjectInRuntime(__func__, __VA_ARGS__); \
      error != cudaSuccess)                                                            \
  return error

namespace {

bool Exists(int device) { return device >= 0 && device < Machine::Get().setup.devices; }

size_t FreeBytes() {
  const size_t used = Machine::Get().memory(Machine::current()).bytes();
  return Machine::Get().setup.device_bytes - std::min(used, Machine::Get().setup.device_bytes);
}

void CheckOnDevice(const void* start, size_t size, cudaStream_t stream) {
  Machine::Get().CheckCurrent(stream);
  if (Machine::Get().OwnerOf(start, size) != stream->device) {
    Misuse("a copy outside the memory of the stream's device");
  }
}

void CheckPinned(const void* start, size_t size) {
  if (!Machine::Get().pinned.Holds(start, size) &&
      !Machine::Get().registered.IsPortable(start, size)) {
    Misuse("a copy outside pinned memory");
  }
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
const char* cudaGetErrorString(cudaError_t error) {
  return error == cudaErrorMemoryAllocation ? "out of memory" : "simulated fault";
}

cudaError_t cudaGetLastError() { return std::exchange(Machine::Get().last_error, cudaSuccess); }

cudaError_t cudaDriverGetVersion(int* version) {
  *version = Machine::Get().setup.driver_version;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int* count) {
  MAY_FAIL(cudaErrorNoDevice);
  if (Machine::Get().setup.driver_version / 1000 < CUDART_VERSION / 1000) {
    return Machine::Get().Remember(cudaErrorInsufficientDriver);
  }
  *count = Machine::Get().setup.devices;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  MAY_FAIL(cudaErrorInvalidDevice);
  if (!Exists(device)) return Machine::Get().Remember(cudaErrorInvalidDevice);
  *properties = {.name = "simulator (not a GPU)"};
  properties->totalGlobalMem = Machine::Get().setup.device_bytes;
  properties->multiProcessorCount = 2;
  properties->integrated = Machine::Get().setup.integrated ? 1 : 0;
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
  MAY_FAIL(cudaErrorDevicesUnavailable);
  if (!Exists(device)) return Machine::Get().Remember(cudaErrorInvalidDevice);
  Machine::current() = device;
  return cudaSuccess;
}

cudaError_t cudaDeviceSynchronize() {
  Machine::Get().WaitFor(Machine::current());
  MAY_FAIL(cudaErrorLaunchFailure);
  return cudaSuccess;
}

// The real call destroys all remaining resources, and any later use of them is undefined.
cudaError_t cudaDeviceReset() {
  Machine& machine = Machine::Get();
  if (machine.memory(Machine::current()).allocations() > 0 ||
      machine.HasStreams(Machine::current()) || machine.pinned.allocations() > 0 ||
      machine.registered.count() > 0) {
    Misuse("a reset of a device that is still in use");
  }
  ++machine.counts.resets;
  return cudaSuccess;
}

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  MAY_FAIL(cudaErrorUnknown);
  *free = FreeBytes();
  *total = Machine::Get().setup.device_bytes;
  return cudaSuccess;
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* pointer) {
  MAY_FAIL(cudaErrorInvalidValue);
  const std::optional<int> owner = Machine::Get().OwnerOf(pointer, 1);
  const bool is_pinned =
      Machine::Get().pinned.Holds(pointer, 1) || Machine::Get().registered.Holds(pointer, 1);
  *attributes = {.type = owner       ? cudaMemoryTypeDevice
                         : is_pinned ? cudaMemoryTypeHost
                                     : cudaMemoryTypeUnregistered,
                 .device = owner.value_or(cudaInvalidDeviceId)};
  return cudaSuccess;
}

cudaError_t cudaMalloc(void** block, size_t size) {
  MAY_FAIL(cudaErrorMemoryAllocation);
  if (size > FreeBytes()) return Machine::Get().Remember(cudaErrorMemoryAllocation);
  ++Machine::Get().counts.allocations;
  *block = Machine::Get().memory(Machine::current()).Allocate(size);
  return cudaSuccess;
}

cudaError_t cudaMallocHost(void** block, size_t size) {
  MAY_FAIL(cudaErrorMemoryAllocation);
  ++Machine::Get().counts.allocations;
  *block = Machine::Get().pinned.Allocate(size);
  return cudaSuccess;
}

// These two wait for queued work, as the real calls do.
cudaError_t cudaFree(void* block) {
  const std::optional<int> owner = Machine::Get().OwnerOf(block, 1);
  if (!owner) Misuse("freeing what is no device memory");
  Machine::Get().WaitFor(*owner);
  Machine::Get().memory(*owner).Free(block);
  return cudaSuccess;
}

cudaError_t cudaFreeHost(void* block) {
  for (int device = 0; Exists(device); ++device) Machine::Get().WaitFor(device);
  Machine::Get().pinned.Free(block);
  return cudaSuccess;
}

cudaError_t cudaHostRegister(void* start, size_t size, unsigned flags) {
  MAY_FAIL(cudaErrorMemoryAllocation);
  return Machine::Get().registered.Add(start, size, flags);
}

// NVIDIA does not promise that this call waits. So here a copy that is still queued fails when it
// runs.
cudaError_t cudaHostUnregister(void* start) { return Machine::Get().registered.Remove(start); }

cudaError_t cudaHostGetDevicePointer(void** on_device, void* on_host, unsigned flags) {
  MAY_FAIL(cudaErrorInvalidValue);
  if (flags != 0 || !Machine::Get().registered.IsMapped(on_host, 1)) return cudaErrorInvalidValue;
  *on_device = on_host;
  return cudaSuccess;
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned /*flags*/) {
  MAY_FAIL(cudaErrorUnknown);
  *stream = Machine::Get().NewStream();
  return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  Machine::Get().DestroyStream(stream);
  return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  Machine::Get().Wait(Machine::Get().EndOf(stream));
  MAY_FAIL(cudaErrorLaunchFailure);
  return cudaSuccess;
}

// The first query about queued work always reports that the work is not ready.
cudaError_t cudaStreamQuery(cudaStream_t stream) {
  MAY_FAIL(cudaErrorLaunchFailure);
  const fedagg::sim::StreamPosition end = Machine::Get().EndOf(stream);
  if (end.IsReached()) return cudaSuccess;
  if (!Machine::Get().stalled) Machine::Get().Wait(end);
  return cudaErrorNotReady;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned /*flags*/) {
  MAY_FAIL(cudaErrorUnknown);
  *event = new CUevent_st{Machine::current()};
  ++Machine::Get().handles;
  return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  delete event;
  --Machine::Get().handles;
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  MAY_FAIL(cudaErrorUnknown);
  if (event->device != stream->device) Misuse("an event recorded on another device's stream");
  event->position = Machine::Get().EndOf(stream);
  return cudaSuccess;
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  Machine::Get().Wait(event->position);
  MAY_FAIL(cudaErrorLaunchFailure);
  return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t size, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  if (kind == cudaMemcpyHostToHost || kind == cudaMemcpyDefault) Misuse("a copy is not modelled");
  const bool up = kind == cudaMemcpyHostToDevice;
  const bool down = kind == cudaMemcpyDeviceToHost;
  up ? CheckPinned(from, size) : CheckOnDevice(from, size, stream);
  down ? CheckPinned(to, size) : CheckOnDevice(to, size, stream);
  MAY_FAIL(cudaErrorUnknown);
  Machine::Get().counts.bytes_to_devices += up ? size : 0;
  Machine::Get().counts.bytes_to_host += down ? size : 0;
  Machine::Get().counts.downloads += down ? 1 : 0;
  const void* const on_host = up ? from : to;
  const bool in_place = (up || down) && Machine::Get().registered.Holds(on_host, size);
  Machine::Get().counts.bytes_in_place += in_place ? size : 0;
  Machine::Get().Queue(stream, {[=] {
                         if (in_place) CheckPinned(on_host, size);
                         std::memcpy(to, from, size);
                       }});
  return cudaSuccess;
}

cudaError_t cudaMemsetAsync(void* to, int value, size_t size, cudaStream_t stream) {
  CheckOnDevice(to, size, stream);
  MAY_FAIL(cudaErrorUnknown);
  Machine::Get().Queue(stream, {[=] { std::memset(to, value, size); }});
  return cudaSuccess;
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

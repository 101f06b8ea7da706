#pragma once

#include <array>
#include <deque>
#include <span>
#include <string>

#include "core/backend/tile_limits.h"
#include "cuda/row_copier.h"

namespace fedagg::cuda {

// A CUDA stream, with the buffers that one tile needs on the device. Each device has two slots, so
// that the host can fill one slot while the device works on the other.
struct StreamSlot {
  // Waits for the stream if `busy` is set, and clears `busy`.
  Status Wait();

  Stream stream;
  bool busy = false;  // Set this whenever you queue work on the stream.

  HostDeviceBuffer input;      // The rows that are not already on the device.
  HostDeviceBuffer output;     // The result, unless it stays on the device.
  HostDeviceBuffer tables;     // The tile's segments, and the address of each row.
  HostDeviceBuffer constants;  // The same for every tile: the weights or the mixes.
  HostDeviceBuffer totals;     // The sums over this slot's tiles.
  DeviceMemory mixed;
  DeviceMemory scratch;
};

// A GPU that processes one shard of the columns. Several Device objects may use the same GPU.
class Device {
 public:
  Device(int ordinal, TileLimits limits) : ordinal_(ordinal), limits_(limits) {}
  Device(const Device&) = delete;
  Device& operator=(const Device&) = delete;

  // Allocates all the buffers that adding updates needs, so that a sum cannot run out of memory
  // half way.
  Status Open();

  // Makes this the calling thread's current device.
  Status Select() const;

  // Waits for both slots and the copier, even if one of them fails. Returns the first error.
  Status Wait();

  // How many bytes may still be filled with rows. This leaves some memory for scratch and for the
  // libraries.
  Result<size_t> FreeBytes() const;

  int ordinal() const { return ordinal_; }
  const TileLimits& limits() const { return limits_; }
  size_t multiprocessors() const { return properties_.multiProcessorCount; }
  bool maps_host_memory() const { return properties_.integrated != 0 || limits_.maps_host_memory; }
  std::string Describe() const;

  std::array<StreamSlot, 2> slots;
  RowCopier copier;
  // An int in host memory, which kernels set when they write a value that is not finite.
  PinnedMemory wrote_not_finite;

 private:
  int ordinal_;
  TileLimits limits_;
  cudaDeviceProp properties_{};
};

using Devices = std::deque<Device>;

// Fails if an ordinal is not the number of a visible GPU.
Status OpenDevices(std::span<const int> ordinals, TileLimits limits, Devices& devices);

// Implements BackendModule::release.
void ReleaseDevices(std::span<const int> ordinals);

Status WaitForAll(Devices& devices);

// Returns `outcome`. If it is an error, first waits for all work that is queued on the devices.
template <typename Outcome>
Outcome WaitIfFailed(Devices& devices, Outcome outcome) {
  if (!outcome.ok()) (void)WaitForAll(devices);  // The first error is the one to report.
  return outcome;
}

// Whether `shard` is the first shard on its GPU.
bool IsFirstOnCard(const Devices& devices, size_t shard);

}  // namespace fedagg::cuda

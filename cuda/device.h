#pragma once

#include <array>
#include <deque>
#include <span>
#include <string>

#include "core/backend/tile_limits.h"
#include "cuda/row_copier.h"

namespace fedagg::cuda {

// A stream, and everything that one tile needs on its way through the device.
struct StreamSlot {
  Status Wait();

  Stream stream;
  bool busy = false;  // Whoever queues work sets this.

  HostDeviceBuffer input;      // The rows that are not on the device.
  HostDeviceBuffer output;     // The result, unless it is to stay there.
  HostDeviceBuffer tables;     // The tile's segments, and the address of each row.
  HostDeviceBuffer constants;  // The same for every tile: weights, or how to mix the rows.
  HostDeviceBuffer totals;     // Sums over the lane's tiles.
  DeviceMemory mixed;
  DeviceMemory scratch;
};

// A GPU, with a share of the columns. Several may be the same card.
class Device {
 public:
  Device(int ordinal, TileLimits limits) : ordinal_(ordinal), limits_(limits) {}
  Device(const Device&) = delete;
  Device& operator=(const Device&) = delete;

  // Reserves all that summing updates needs, so that a sum cannot run out of memory half way.
  Status Open();

  // Makes this the calling thread's current device.
  Status Select() const;

  // For the lanes and the copier. Returns the first error, but waits for them all.
  Status Wait();

  // The bytes that may be filled with rows. Some are left for scratch, and for the libraries.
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

// Fails for a number that is no visible GPU's.
Status OpenDevices(std::span<const int> ordinals, TileLimits limits, Devices& devices);

// As BackendModule::release.
void ReleaseDevices(std::span<const int> ordinals);

Status WaitForAll(Devices& devices);

// Passes `outcome` on. After a failure it first waits for whatever work was queued.
template <typename Outcome>
Outcome WaitIfFailed(Devices& devices, Outcome outcome) {
  if (!outcome.ok()) (void)WaitForAll(devices);  // The first error is the one to report.
  return outcome;
}

// Whether `shard` is the first on its card.
bool IsFirstOnCard(const Devices& devices, size_t shard);

}  // namespace fedagg::cuda

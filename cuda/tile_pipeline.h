#pragma once

#include <functional>

#include "core/backend/rows.h"
#include "cuda/engine.h"
#include "cuda/kernels/kernels.h"

namespace fedagg::cuda {

// One tile of a job, ready on a lane's stream. The lane's device is current.
struct TileWork {
  cudaStream_t stream() const { return slot.stream.get(); }

  StreamSlot& slot;
  const Device& device;
  size_t shard;
  std::span<const Slice> slices;
  DeviceTile tile;  // Already mixed.
  DeviceOutput out;
};

// One pass over some rows, of which there may be none.
struct Job {
  RowSegments segments;
  const Mixing* mixing = nullptr;
  // Rows that live on the devices, equally many for each segment and in the same order. In a tile
  // they follow the segment's own rows. They may have another dtype, and kernels may write them.
  std::span<const ShardedRow* const> state;
  Bytes constants;  // Put in each lane's. Not for mixed rows, whose mixes go there.
  size_t column_step = kColumnStep;  // Segments are cut only at multiples of this.
  // Run returns with the last tiles still queued, for the caller to add to and wait for. The job
  // must have no outputs.
  bool leaves_work_queued = false;

  // If given, called for each lane that will be used, before any work: the place to allocate.
  std::function<Status(StreamSlot& slot, const Device& device, size_t max_positions)> prepare;
  std::function<Status(const TileWork&)> work;
};

// Gives each device its share of the columns. If all rows are there already, the segments of each
// dtype make a single tile. Rows in host memory stream through a fixed ring in many tiles, so that
// inputs of any size fit: the host fills one lane while the device works on the other. After an
// error the devices are idle.
Status Run(Engine& engine, const Job& job);

}  // namespace fedagg::cuda

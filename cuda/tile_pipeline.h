#pragma once

#include <functional>

#include "core/backend/rows.h"
#include "cuda/engine.h"
#include "cuda/kernels/kernels.h"

namespace fedagg::cuda {

// One tile of a job, whose input is queued on a slot's stream. The slot's device is current.
struct TileWork {
  cudaStream_t stream() const { return slot.stream.get(); }

  StreamSlot& slot;
  const Device& device;
  size_t shard;
  std::span<const Slice> slices;
  DeviceTile tile;  // The rows, after any mixing.
  DeviceOutput out;
};

// Describes one pass over some rows. The number of rows may be zero.
struct Job {
  RowSegments segments;
  const Mixing* mixing = nullptr;
  // Extra rows that stay on the devices. Every segment has the same number of them, and they are in
  // the order of the segments. In a tile they follow the segment's own rows. They may have a
  // different dtype, and kernels may write to them.
  std::span<const ShardedRow* const> state;

  // Copied to each slot's `constants`. It must be empty if `mixing` is set, because the mixes use
  // that buffer.
  Bytes constants;
  size_t column_step = kColumnStep;  // Segments are cut only at multiples of this.
  // If true, Run returns while the last tiles are still queued. The caller can then queue more
  // work, and must wait for it. The job must have no outputs.
  bool leaves_work_queued = false;

  // Optional. Called before any work, for each slot that will be used. Allocate memory here.
  std::function<Status(StreamSlot& slot, const Device& device, size_t max_positions)> prepare;
  // Queues the kernels for one tile.
  std::function<Status(const TileWork&)> work;
};

// Runs the job, with one shard of the columns on each device. If all rows are already on the
// devices, the segments of each dtype form a single tile.
//
// Rows in host memory are streamed through fixed buffers in many tiles, so inputs of any size fit.
// The host fills one slot while the device works on the other. After an error the devices are idle.
Status Run(Engine& engine, const Job& job);

}  // namespace fedagg::cuda

#pragma once

#include "cuda/kernels/kernels.h"
#include "cuda/placement.h"

namespace fedagg::cuda {

// Copies a tile's rows to a stream slot of one device, and copies back the results that belong on
// the host. That device must be current.
class TileSender {
 public:
  // `placement` and `mixing` must outlive this.
  TileSender(const Placement& placement, const Mixing* mixing, size_t shard, TileLimits limits)
      : placement_(placement),
        mixing_(mixing),
        shard_(shard),
        limits_(limits),
        size_(SizeOf(placement.dtype())) {}

  // Returns the columns of the widest tile whose buffers stay within the limits. It may be zero.
  size_t MaxWidth() const;

  // Allocates the slot's buffers for tiles of up to `width` columns and `slices` slices.
  Status Reserve(StreamSlot& slot, size_t width, size_t slices) const;

  // Queues the uploads of the host rows and of the tables, and then any mixing. The slot's
  // `constants` must hold the mixes.
  Result<DeviceTile> Send(StreamSlot& slot, const Tile& tile) const;

  // Call QueueDownload after queuing the tile's work. Call Collect after waiting for the slot.
  Status QueueDownload(StreamSlot& slot, const Tile& tile) const;
  void Collect(const StreamSlot& slot, const Tile& tile) const;

 private:
  class Tables;

  size_t mixed_size() const { return SizeOf(RealOf(placement_.dtype())); }
  size_t mixed_per_column() const {
    return mixing_ != nullptr ? mixing_->distinct.size() * mixed_size() : 0;
  }
  std::byte* OutputOf(const StreamSlot& slot, const Slice& slice) const;
  Result<DeviceTile> SendRows(StreamSlot& slot, const Tile& tile, Tables& tables) const;
  DeviceTile DescribeMixedRows(const StreamSlot& slot, const Tile& tile, Tables& tables) const;

  const Placement& placement_;
  const Mixing* mixing_;
  size_t shard_;
  TileLimits limits_;
  size_t size_;  // The size of one value.
};

}  // namespace fedagg::cuda

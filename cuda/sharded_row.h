#pragma once

#include <vector>

#include "core/backend/byte_copy.h"
#include "cuda/device.h"
#include "cuda/tiling.h"

namespace fedagg::cuda {

// Device memory for one row, with one shard of the columns on each device. It may outlive the
// devices, but must not be used after they are destroyed.
class ShardedRow {
 public:
  static Result<ShardedRow> Allocate(Devices& devices, DType dtype, size_t columns,
                                     std::string_view purpose);

  size_t columns() const { return shards_.back().columns.end; }
  size_t element_size() const { return element_size_; }
  Columns shard_columns(size_t shard) const { return shards_[shard].columns; }

  // Returns the device address at which `wanted` starts. `wanted` must lie within the shard.
  std::byte* Find(size_t shard, Columns wanted) const {
    const auto& [held, memory] = shards_[shard];
    FEDAGG_CHECK(held.begin <= wanted.begin && wanted.end <= held.end);
    return memory.data() + (wanted.begin - held.begin) * element_size_;
  }

  // These two use the devices' copiers, so they are not ordered with the work on the stream slots.
  // As with RowCopier, they may return before the copy is complete.
  Status Upload(const std::byte* host, const HostRegistry& registry) const;
  Status Download(std::byte* host, const HostRegistry& registry) const;

  // Describes the copy of one shard to its position in the host row.
  ByteCopy CopyOfShard(size_t shard, std::byte* host) const {
    const auto& [held, memory] = shards_[shard];
    return {memory.data(), host + held.begin * element_size_, held.size() * element_size_};
  }

  // Queues setting the row to zero, on the first slot of each device.
  Status QueueClear() const;

 private:
  struct Shard {
    Columns columns;
    DeviceMemory memory;
  };

  ShardedRow(Devices& devices, size_t element_size)
      : devices_(&devices), element_size_(element_size) {}

  // For each shard that has columns, selects its device and calls work(device, memory, offset,
  // bytes).
  template <typename Work>
  Status ForEachShard(Work work) const;

  Devices* devices_;
  size_t element_size_;
  std::vector<Shard> shards_;
};

}  // namespace fedagg::cuda

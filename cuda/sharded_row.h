#pragma once

#include <vector>

#include "core/backend/byte_copy.h"
#include "cuda/device.h"
#include "cuda/tiling.h"

namespace fedagg::cuda {

// Device memory for one row, with a share of the columns on each device. It may outlive the
// devices, if it is not used.
class ShardedRow {
 public:
  static Result<ShardedRow> Allocate(Devices& devices, DType dtype, size_t columns,
                                     std::string_view purpose);

  size_t columns() const { return shards_.back().columns.end; }
  size_t element_size() const { return element_size_; }
  Columns shard_columns(size_t shard) const { return shards_[shard].columns; }

  // Where `wanted` starts. It must lie within the share.
  std::byte* Find(size_t shard, Columns wanted) const {
    const auto& [held, memory] = shards_[shard];
    FEDAGG_CHECK(held.begin <= wanted.begin && wanted.end <= held.end);
    return memory.data() + (wanted.begin - held.begin) * element_size_;
  }

  // Both go through the devices' copiers, and so are not in order with the lanes' work. They may
  // return as early as RowCopier's do.
  Status Upload(const std::byte* host, const HostRegistry& registry) const;
  Status Download(std::byte* host, const HostRegistry& registry) const;

  // The copy that would bring one share to its place in the host's row.
  ByteCopy CopyOfShard(size_t shard, std::byte* host) const {
    const auto& [held, memory] = shards_[shard];
    return {memory.data(), host + held.begin * element_size_, held.size() * element_size_};
  }

  // Sets the row to zero, on the first lane of each device.
  Status QueueClear() const;

 private:
  struct Shard {
    Columns columns;
    DeviceMemory memory;
  };

  ShardedRow(Devices& devices, size_t element_size)
      : devices_(&devices), element_size_(element_size) {}

  // Calls work(device, memory, offset, bytes) for each share that has columns, on its device.
  template <typename Work>
  Status ForEachShard(Work work) const;

  Devices* devices_;
  size_t element_size_;
  std::vector<Shard> shards_;
};

}  // namespace fedagg::cuda

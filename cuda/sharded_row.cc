#include "cuda/sharded_row.h"

namespace fedagg::cuda {

Result<ShardedRow> ShardedRow::Allocate(Devices& devices, DType dtype, size_t columns,
                                        std::string_view purpose) {
  ShardedRow row(devices, SizeOf(dtype));
  for (const Device& device : devices) {
    const Columns shard_columns =
        ShardColumns(columns, row.shards_.size(), devices.size(), device.limits());
    DeviceMemory& memory = row.shards_.emplace_back(Shard{shard_columns}).memory;
    FEDAGG_TRY(device.Select());
    FEDAGG_TRY(memory.Reserve(shard_columns.size() * SizeOf(dtype), purpose));
  }
  return row;
}

template <typename Work>
Status ShardedRow::ForEachShard(Work work) const {
  for (size_t shard = 0; shard < shards_.size() && shard_columns(shard).size() > 0; ++shard) {
    Device& device = (*devices_)[shard];
    FEDAGG_TRY(device.Select());
    FEDAGG_TRY(work(device, shards_[shard].memory.data(),
                    shard_columns(shard).begin * element_size_,
                    shard_columns(shard).size() * element_size_));
  }
  return {};
}

Status ShardedRow::Upload(const std::byte* host, const HostRegistry& registry) const {
  return ForEachShard([&](Device& device, std::byte* memory, size_t offset, size_t bytes) {
    return device.copier.Upload({host + offset, bytes}, memory, registry);
  });
}

Status ShardedRow::Download(std::byte* host, const HostRegistry& registry) const {
  return ForEachShard([&](Device& device, const std::byte* memory, size_t offset, size_t bytes) {
    return device.copier.Download(memory, {host + offset, bytes}, registry);
  });
}

Status ShardedRow::QueueClear() const {
  return ForEachShard([](Device& device, std::byte* memory, size_t, size_t bytes) -> Status {
    StreamSlot& slot = device.slots.front();
    slot.busy = true;
    return Check(cudaMemsetAsync(memory, 0, bytes, slot.stream.get()), "clearing a sum");
  });
}

}  // namespace fedagg::cuda

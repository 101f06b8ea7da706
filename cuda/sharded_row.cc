#include "cuda/sharded_row.h"

#include <algorithm>

#include "core/base/buffer.h"

namespace fedagg::cuda {

Columns ShareOf(size_t columns, size_t shard, size_t shards) {
  const size_t each = RoundUp(CeilDiv(columns, shards), kColumnStep);
  return {std::min(shard * each, columns), std::min((shard + 1) * each, columns)};
}

Result<ShardedRow> ShardedRow::Allocate(Devices& devices, DType dtype, size_t columns,
                                        std::string_view purpose) {
  ShardedRow row(devices, SizeOf(dtype), columns);
  row.shards_.resize(devices.size());
  for (size_t shard = 0; shard < devices.size(); ++shard) {
    FEDAGG_TRY(devices[shard].Select());
    FEDAGG_TRY(row.shards_[shard].Reserve(row.share(shard).size() * SizeOf(dtype), purpose));
  }
  return row;
}

std::byte* ShardedRow::Find(size_t shard, Columns wanted) const {
  const Columns held = share(shard);
  FEDAGG_CHECK(held.begin <= wanted.begin && wanted.end <= held.end);
  return shards_[shard].data() + (wanted.begin - held.begin) * element_size_;
}

template <typename Work>
Status ShardedRow::ForEachShare(Work work) const {
  for (size_t shard = 0; shard < shards_.size() && share(shard).size() > 0; ++shard) {
    Device& device = (*devices_)[shard];
    FEDAGG_TRY(device.Select());
    FEDAGG_TRY(work(device, shards_[shard].data(), share(shard).begin * element_size_,
                    share(shard).size() * element_size_));
  }
  return {};
}

Status ShardedRow::Upload(const std::byte* host) const {
  return ForEachShare([&](Device& device, std::byte* memory, size_t offset, size_t bytes) {
    return device.ferry.Upload({host + offset, bytes}, memory);
  });
}

Status ShardedRow::Download(std::byte* host) const {
  return ForEachShare([&](Device& device, const std::byte* memory, size_t offset, size_t bytes) {
    return device.ferry.Download(memory, {host + offset, bytes});
  });
}

Status ShardedRow::Clear() const {
  return ForEachShare([](Device& device, std::byte* memory, size_t, size_t bytes) -> Status {
    Lane& lane = device.lanes.front();
    FEDAGG_TRY(Check(cudaMemsetAsync(memory, 0, bytes, lane.stream.get()), "clearing a sum"));
    lane.busy = true;
    return lane.Wait();
  });
}

}  // namespace fedagg::cuda

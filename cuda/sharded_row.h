#pragma once

#include <vector>

#include "cuda/device.h"

namespace fedagg::cuda {

// Shares and tiles start at a multiple of this many columns, so that their loads are aligned.
inline constexpr size_t kColumnStep = 64;

struct Columns {
  size_t size() const { return end - begin; }

  size_t begin;
  size_t end;
};

// The columns of a row that fall to one device. The last shares may be empty.
Columns ShareOf(size_t columns, size_t shard, size_t shards);

// Device memory for one row, in those shares. It may outlive the devices, if it is not used.
class ShardedRow {
 public:
  static Result<ShardedRow> Allocate(Devices& devices, DType dtype, size_t columns,
                                     std::string_view purpose);

  size_t columns() const { return columns_; }
  size_t element_size() const { return element_size_; }
  Columns share(size_t shard) const { return ShareOf(columns_, shard, shards_.size()); }

  // Where `wanted` starts. It must lie within the share.
  std::byte* Find(size_t shard, Columns wanted) const;

  // Through the ferries, and so not in order with the lanes' work.
  Status Upload(const std::byte* host) const;
  Status Download(std::byte* host) const;

  // Waits until the row is zero.
  Status Clear() const;

 private:
  ShardedRow(Devices& devices, size_t element_size, size_t columns)
      : devices_(&devices), element_size_(element_size), columns_(columns) {}

  // Calls work(device, memory, offset, bytes) for each share that has columns, on its device.
  template <typename Work>
  Status ForEachShare(Work work) const;

  Devices* devices_;
  size_t element_size_;
  size_t columns_;
  std::vector<DeviceMemory> shards_;
};

}  // namespace fedagg::cuda

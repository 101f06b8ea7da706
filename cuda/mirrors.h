#pragma once

#include <map>
#include <memory>
#include <utility>

#include "cuda/sharded_row.h"

namespace fedagg::cuda {

// The rows that stay on the devices, indexed by the address of their host rows.
class Mirrors {
 public:
  Mirrors(Devices& devices, const HostRegistry& registry)
      : devices_(devices), registry_(registry) {}

  // These three implement the Accelerator's methods for mirrors.
  Result<std::unique_ptr<Mirror>> New(DType dtype, Bytes row);
  Result<size_t> FreeBytes() const;
  void ReleaseSpareMemory() { spare_.clear(); }

  // Returns the mirror that covers the host address, and the start of its host row. Both are null
  // if there is no such mirror.
  std::pair<const ShardedRow*, const std::byte*> Find(const std::byte* address) const;

 private:
  class Lease;
  using Live = std::map<const std::byte*, ShardedRow>;

  Live::const_iterator FindOverlap(Bytes range) const;
  Result<std::optional<ShardedRow>> TakeMemory(DType dtype, size_t columns);
  Result<size_t> UnallocatedBytes() const;

  Devices& devices_;
  const HostRegistry& registry_;
  Live live_;
  std::multimap<std::pair<size_t, size_t>, ShardedRow> spare_;  // By element size and columns.
};

}  // namespace fedagg::cuda

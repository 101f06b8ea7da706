#pragma once

#include <map>
#include <memory>
#include <utility>

#include "cuda/sharded_row.h"

namespace fedagg::cuda {

// Where the values at some address really are.
struct Location {
  enum Kind { kHost, kMirror, kDevice };

  Kind kind;
  const ShardedRow* mirror = nullptr;
  size_t column = 0;  // Within the mirror.
};

// The rows that stay on the devices, by the host address that they stand for.
class Mirrors {
 public:
  explicit Mirrors(Devices& devices) : devices_(devices) {}

  // As in Accelerator.
  Result<std::unique_ptr<Mirror>> New(DType dtype, Bytes row);
  Result<size_t> Room() const;
  void ReleaseSpareMemory() { spare_.clear(); }

  // Fails for device memory that the back end cannot reach.
  Result<Location> Locate(const std::byte* address, DType dtype) const;

 private:
  class Lease;
  using Live = std::map<const std::byte*, ShardedRow>;

  Live::const_iterator FindOverlap(Bytes range) const;
  Result<std::optional<ShardedRow>> TakeMemory(DType dtype, size_t columns);
  Result<size_t> UnallocatedRoom() const;

  Devices& devices_;
  Live live_;
  std::multimap<std::pair<size_t, size_t>, ShardedRow> spare_;  // By element size and columns.
};

}  // namespace fedagg::cuda

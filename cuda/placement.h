#pragma once

#include <vector>

#include "core/backend/rows.h"
#include "cuda/engine.h"

namespace fedagg::cuda {

// Where the values of one row are stored.
struct RowLocation {
  enum Kind : uint8_t {
    kPageable,    // In host memory. The values must be staged in a pinned buffer.
    kRegistered,  // In host memory that a device can copy from directly.
    kMirror,
    kDevice,  // In memory that kernels can read: device memory, or a Jetson's mapped memory.
  };

  bool is_on_host() const { return kind == kPageable || kind == kRegistered; }

  // Returns the address at which `columns` of the row start. `size` is the size of one value.
  std::byte* AddressOf(size_t shard, Columns columns, size_t size) const {
    if (kind != kMirror) return address + columns.begin * size;
    return mirror->Find(shard, {column + columns.begin, column + columns.end});
  }

  Kind kind = kDevice;
  std::byte* address = nullptr;  // For a mirror, this is the start of its host row.
  const ShardedRow* mirror = nullptr;
  size_t column = 0;  // The row's first column within the mirror.
};

// Whether the segment has any values of the dtype.
inline bool Has(const RowSegment& segment, DType dtype) {
  return segment.rows.dtype == dtype && segment.rows.columns > 0;
}

// The locations of all rows and outputs, for the segments of one dtype.
class Placement {
 public:
  // Fails if a row is in device memory that the back end cannot access. `segments` must outlive the
  // result. See Job::state for `state`.
  static Result<Placement> Of(const Engine& engine, RowSegments segments,
                              std::span<const ShardedRow* const> state, DType dtype);

  DType dtype() const { return dtype_; }
  size_t row_count() const { return row_count_; }

  std::span<const RowLocation> rows(size_t segment) const {
    return std::span(locations_).subspan(segment * (row_count() + 1), row_count());
  }
  // For a segment without an output, this is a kDevice location with a null address.
  const RowLocation& out(size_t segment) const {
    return locations_[segment * (row_count() + 1) + row_count()];
  }

  // The largest number of rows that any one segment has in host memory.
  size_t max_on_host() const { return max_on_host_; }
  bool any_out_on_host() const { return any_out_on_host_; }

  // Returns the shard's range of columns in each segment. The range is empty for segments of other
  // dtypes. A segment that has a mirror is divided among the devices in the same way as that
  // mirror.
  std::vector<Columns> ShardRanges(const Devices& devices, size_t shard) const;

 private:
  Placement(RowSegments segments, DType dtype, size_t row_count)
      : segments_(segments), dtype_(dtype), row_count_(row_count) {}

  Status Append(const Engine& engine, const RowSegment& segment, const std::byte* address);

  RowSegments segments_;
  DType dtype_;
  size_t row_count_;
  std::vector<RowLocation> locations_;  // For each segment its rows, and then its output.
  size_t max_on_host_ = 0;
  bool any_out_on_host_ = false;
};

}  // namespace fedagg::cuda

#pragma once

#include <vector>

#include "core/backend/rows.h"
#include "cuda/engine.h"

namespace fedagg::cuda {

// Where the values of one row really are.
struct RowLocation {
  enum Kind : uint8_t {
    kPageable,    // In host memory, from which they must be staged.
    kRegistered,  // In host memory, from which a device can copy them.
    kMirror,
    kDevice,  // Where kernels can read them: in a device's memory, or in a Jetson's mapped memory.
  };

  bool is_on_host() const { return kind == kPageable || kind == kRegistered; }

  // Where `columns` of the row start. `size` is that of one value.
  std::byte* AddressOf(size_t shard, Columns columns, size_t size) const {
    if (kind != kMirror) return address + columns.begin * size;
    return mirror->Find(shard, {column + columns.begin, column + columns.end});
  }

  Kind kind = kDevice;
  std::byte* address = nullptr;  // For a mirror, where its host row starts.
  const ShardedRow* mirror = nullptr;
  size_t column = 0;  // Within the mirror.
};

// Whether the segment has any values of the dtype.
inline bool Has(const RowSegment& segment, DType dtype) {
  return segment.rows.dtype == dtype && segment.rows.columns > 0;
}

// The location of every row and output of those segments that have one dtype.
class Placement {
 public:
  // Fails for device memory that the back end cannot reach. `segments` must outlive the result.
  // `state` is as in Job.
  static Result<Placement> Of(const Engine& engine, RowSegments segments,
                              std::span<const ShardedRow* const> state, DType dtype);

  DType dtype() const { return dtype_; }
  size_t row_count() const { return row_count_; }

  std::span<const RowLocation> rows(size_t segment) const {
    return std::span(locations_).subspan(segment * (row_count() + 1), row_count());
  }
  // A segment without an output has a null address on the device.
  const RowLocation& out(size_t segment) const {
    return locations_[segment * (row_count() + 1) + row_count()];
  }

  // The most rows that any one segment has in host memory.
  size_t max_on_host() const { return max_on_host_; }
  bool any_out_on_host() const { return any_out_on_host_; }

  // One range for each segment, which is empty for other dtypes. Work goes where the mirrors have
  // their columns.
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

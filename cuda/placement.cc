#include "cuda/placement.h"

#include <algorithm>
#include <bit>
#include <cstdint>

namespace fedagg::cuda {
namespace {

// If `location` is in a mirror that also covers `address`, moves it to `address` and returns true.
bool MoveWithinMirror(RowLocation& location, const std::byte* address) {
  if (location.kind != RowLocation::kMirror) return false;
  const size_t offset =
      reinterpret_cast<uintptr_t>(address) - reinterpret_cast<uintptr_t>(location.address);
  location.column = offset >> std::countr_zero(location.mirror->element_size());
  return location.column < location.mirror->columns();
}

Result<RowLocation> LocateRow(const Engine& engine, Bytes row, DType dtype) {
  auto* const address = const_cast<std::byte*>(row.data());
  if (const auto [mirror, start] = engine.mirrors.Find(address); mirror != nullptr) {
    FEDAGG_CHECK(mirror->element_size() == SizeOf(dtype));
    return RowLocation{RowLocation::kMirror, const_cast<std::byte*>(start), mirror,
                       (address - start) / SizeOf(dtype)};
  }
  if (std::byte* const mapped = engine.registry.Find(row)) {
    return engine.devices.front().maps_host_memory()
               ? RowLocation{RowLocation::kDevice, mapped}
               : RowLocation{RowLocation::kRegistered, address};
  }
  cudaPointerAttributes found{};
  FEDAGG_TRY(Check(cudaPointerGetAttributes(&found, address), "looking for an array"));
  if (found.type != cudaMemoryTypeDevice && found.type != cudaMemoryTypeManaged) {
    return RowLocation{RowLocation::kPageable, address};
  }
  if (engine.devices.size() > 1 || found.device != engine.devices.front().ordinal()) {
    return Fail("an array is on GPU {}, which is not the one in use", found.device);
  }
  return RowLocation{RowLocation::kDevice, address};
}

}  // namespace

Result<Placement> Placement::Of(const Engine& engine, RowSegments segments,
                                std::span<const ShardedRow* const> state, DType dtype) {
  const size_t own_rows = segments.front().rows.count();
  const size_t state_rows = state.size() / segments.size();
  Placement placement(segments, dtype, own_rows + state_rows);
  std::vector<RowLocation>& locations = placement.locations_;
  locations.reserve(segments.size() * (placement.row_count() + 1));
  for (size_t i = 0; i < segments.size(); ++i) {
    const RowSegment& segment = segments[i];
    FEDAGG_CHECK(segment.rows.count() == own_rows);
    if (!Has(segment, dtype)) {
      locations.resize(locations.size() + placement.row_count() + 1);
      continue;
    }
    for (const std::byte* row : segment.rows.data)
      FEDAGG_TRY(placement.Append(engine, segment, row));
    for (const ShardedRow* row : state.subspan(i * state_rows, state_rows)) {
      locations.push_back({RowLocation::kMirror, nullptr, row});
    }
    FEDAGG_TRY(placement.Append(engine, segment, segment.out));

    const size_t on_host = std::ranges::count_if(placement.rows(i), &RowLocation::is_on_host);
    placement.max_on_host_ = std::max(placement.max_on_host_, on_host);
    placement.any_out_on_host_ |= placement.out(i).is_on_host();
  }
  return placement;
}

Status Placement::Append(const Engine& engine, const RowSegment& segment,
                         const std::byte* address) {
  const size_t size = SizeOf(dtype_);
  // The tensors of one update usually share a mirror. So first try the same row of the previous
  // segment, which saves a search.
  const size_t stride = row_count() + 1;
  RowLocation location =
      locations_.size() >= stride ? locations_[locations_.size() - stride] : RowLocation();
  if (segment.on_device || address == nullptr) {
    location = {RowLocation::kDevice, const_cast<std::byte*>(address)};
  } else if (!MoveWithinMirror(location, address)) {
    location = FEDAGG_TRY(LocateRow(engine, {address, segment.rows.columns * size}, dtype_));
  }
  if (location.kind == RowLocation::kDevice &&
      (reinterpret_cast<uintptr_t>(address) & (size - 1)) != 0) {
    return Fail("an array on the GPU is not aligned for {}", NameOf(dtype_));
  }
  locations_.push_back(location);
  return {};
}

std::vector<Columns> Placement::ShardRanges(const Devices& devices, size_t shard) const {
  std::vector<Columns> ranges;
  ranges.reserve(segments_.size());
  for (const RowSegment& segment : segments_) {
    const size_t columns = Has(segment, dtype_) ? segment.rows.columns : 0;
    const std::span all(rows(ranges.size()).data(), row_count() + 1);
    const auto anchor = std::ranges::find(all, RowLocation::kMirror, &RowLocation::kind);
    if (anchor == all.end()) {
      ranges.push_back(ShardColumns(columns, shard, devices.size(), devices[shard].limits()));
      continue;
    }
    const auto within = [&](size_t column) {
      return std::clamp(column, anchor->column, anchor->column + columns) - anchor->column;
    };
    const Columns held = anchor->mirror->shard_columns(shard);
    ranges.push_back({within(held.begin), within(held.end)});
  }
  return ranges;
}

}  // namespace fedagg::cuda

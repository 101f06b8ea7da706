#include "cuda/tile_sender.h"

#include <algorithm>
#include <cstdint>

#include "cuda/host_copy.h"
#include "cuda/mix_table.h"

namespace fedagg::cuda {
namespace {

DeviceSegment Describe(const Slice& slice, void* out, bool aligned) {
  return {static_cast<unsigned>(slice.position), static_cast<unsigned>(slice.columns.size()), out,
          aligned ? 1U : 0U};
}

}  // namespace

// Lays out the tables of one or two DeviceTiles in a slot's buffer.
class TileSender::Tables {
 public:
  struct Entries {
    DeviceTile tile;
    DeviceSegment* segments;  // This and `rows` are host addresses, for the caller to fill.
    const void** rows;
  };

  static size_t BytesFor(size_t slices, size_t rows) {
    return slices * (sizeof(DeviceSegment) + rows * sizeof(void*));
  }

  explicit Tables(const HostDeviceBuffer& memory) : memory_(memory) {}

  Entries Add(DType dtype, const Tile& tile, size_t rows) {
    const size_t segments_at = used_;
    const size_t rows_at = used_ + BytesFor(tile.size(), 0);
    used_ += BytesFor(tile.size(), rows);
    return {{dtype, reinterpret_cast<DeviceSegment*>(memory_.device.data() + segments_at),
             static_cast<unsigned>(tile.size()),
             reinterpret_cast<const void**>(memory_.device.data() + rows_at),
             static_cast<unsigned>(rows),
             static_cast<unsigned>(tile.back().position + tile.back().columns.size())},
            reinterpret_cast<DeviceSegment*>(memory_.host.data() + segments_at),
            reinterpret_cast<const void**>(memory_.host.data() + rows_at)};
  }

  Status Upload(cudaStream_t stream) const { return memory_.Upload(used_, stream); }

 private:
  const HostDeviceBuffer& memory_;
  size_t used_ = 0;
};

size_t TileSender::MaxWidth() const {
  size_t width = kMaxPositions;
  const auto fit = [&](size_t per_column, size_t limit) {
    if (per_column > 0) width = std::min(width, limit / per_column);
  };
  fit(placement_.max_on_host() * size_, limits_.input);
  fit(placement_.any_out_on_host() || placement_.max_on_host() > 0 ? size_ : 0, limits_.row());
  fit(mixed_per_column(), limits_.scratch());
  return width / kColumnStep * kColumnStep;
}

Status TileSender::Reserve(StreamSlot& slot, size_t width, size_t slices) const {
  const size_t table_bytes =
      Tables::BytesFor(slices, placement_.row_count()) +
      (mixing_ != nullptr ? Tables::BytesFor(slices, mixing_->of_row.size()) : 0);
  FEDAGG_TRY(slot.input.Reserve(placement_.max_on_host() * width * size_, "a tile of the updates"));
  FEDAGG_TRY(slot.output.Reserve(placement_.any_out_on_host() ? width * size_ : 0,
                                 "a tile of the result"));
  FEDAGG_TRY(slot.tables.Reserve(table_bytes, "the rows' addresses"));
  return slot.mixed.Reserve(mixed_per_column() * width, "mixed updates");
}

Result<DeviceTile> TileSender::Send(StreamSlot& slot, const Tile& tile) const {
  Tables tables(slot.tables);
  const DeviceTile source = FEDAGG_TRY(SendRows(slot, tile, tables));
  const DeviceTile mixed = mixing_ != nullptr ? DescribeMixedRows(slot, tile, tables) : source;
  FEDAGG_TRY(tables.Upload(slot.stream.get()));
  if (mixing_ == nullptr) return source;

  const DeviceMixes mixes = MixesAt(slot.constants.device.data(), *mixing_);
  FEDAGG_TRY(Check(MixRows(slot.stream.get(), source, mixes, WidthOf(tile)), "mixing the updates"));
  return mixed;
}

// Staged rows fill the slot's input buffer from its start, and are uploaded in one copy. Registered
// rows fill the buffer from its end.
Result<DeviceTile> TileSender::SendRows(StreamSlot& slot, const Tile& tile, Tables& tables) const {
  auto [sent, segments, addresses] = tables.Add(placement_.dtype(), tile, placement_.row_count());
  std::byte* const input = slot.input.device.data();
  size_t staged_end = 0;
  size_t direct_start = placement_.max_on_host() * WidthOf(tile) * size_;
  std::vector<const std::byte*> staged;
  for (const Slice& slice : tile) {
    const size_t bytes = slice.columns.size() * size_;
    const size_t pitch = RoundUp(slice.columns.size(), kColumnStep) * size_;
    uintptr_t all_addresses = 0;  // The bitwise OR of the addresses, to test their alignment.
    staged.clear();
    for (const RowLocation& row : placement_.rows(slice.segment)) {
      const std::byte* address = row.AddressOf(shard_, slice.columns, size_);
      if (row.kind == RowLocation::kRegistered && bytes >= limits_.small_copy()) {
        direct_start -= pitch;
        FEDAGG_TRY(CopyToDevice(address, bytes, input + direct_start, slot.stream.get()));
        address = input + direct_start;
      } else if (row.is_on_host()) {
        staged.push_back(address);
        address = input + staged_end + (staged.size() - 1) * pitch;
      }
      all_addresses |= reinterpret_cast<uintptr_t>(address);
      *addresses++ = address;
    }
    if (!staged.empty()) GatherOnHost(staged, bytes, slot.input.host.data() + staged_end, pitch);
    staged_end += staged.size() * pitch;
    void* const out = mixing_ != nullptr ? slot.mixed.data() + slice.offset * mixed_size()
                                         : OutputOf(slot, slice);
    *segments++ = Describe(slice, out, all_addresses % kPackBytes == 0);
  }
  if (staged_end > 0) FEDAGG_TRY(slot.input.Upload(staged_end, slot.stream.get()));
  return sent;
}

DeviceTile TileSender::DescribeMixedRows(const StreamSlot& slot, const Tile& tile,
                                         Tables& tables) const {
  auto [mixed, segments, addresses] =
      tables.Add(RealOf(placement_.dtype()), tile, mixing_->of_row.size());
  for (const Slice& slice : tile) {
    for (const size_t mix : mixing_->of_row) {
      *addresses++ = slot.mixed.data() + (mix * WidthOf(tile) + slice.offset) * mixed_size();
    }
    *segments++ = Describe(slice, OutputOf(slot, slice), true);
  }
  return mixed;
}

std::byte* TileSender::OutputOf(const StreamSlot& slot, const Slice& slice) const {
  const RowLocation& out = placement_.out(slice.segment);
  if (out.address == nullptr) return nullptr;
  return out.is_on_host() ? slot.output.device.data() + slice.offset * size_
                          : out.AddressOf(shard_, slice.columns, size_);
}

Status TileSender::QueueDownload(StreamSlot& slot, const Tile& tile) const {
  if (!placement_.any_out_on_host()) return {};
  return slot.output.Download((tile.back().offset + tile.back().columns.size()) * size_,
                              slot.stream.get());
}

void TileSender::Collect(const StreamSlot& slot, const Tile& tile) const {
  for (const Slice& slice : tile) {
    const RowLocation& out = placement_.out(slice.segment);
    if (!out.is_on_host()) continue;
    CopyOnHost(slot.output.host.data() + slice.offset * size_, slice.columns.size() * size_,
               out.AddressOf(shard_, slice.columns, size_));
  }
}

}  // namespace fedagg::cuda

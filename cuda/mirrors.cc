#include "cuda/mirrors.h"

#include <algorithm>
#include <cstdint>
#include <limits>

namespace fedagg::cuda {

class Mirrors::Lease final : public Mirror {
 public:
  Lease(Mirrors& owner, Live::iterator entry) : owner_(owner), entry_(entry) {}

  // An upload may still be on its way. The next one takes the same stream, and lanes wait for it.
  ~Lease() override {
    ShardedRow row = std::move(owner_.live_.extract(entry_).mapped());
    const std::pair size(row.element_size(), row.columns());
    owner_.spare_.emplace(size, std::move(row));
  }

  Status Upload() override { return entry_->second.Upload(entry_->first); }

  Status Download(std::byte* row) override {
    FEDAGG_CHECK(row == entry_->first);
    return entry_->second.Download(row);
  }

 private:
  Mirrors& owner_;
  Live::iterator entry_;
};

Result<std::unique_ptr<Mirror>> Mirrors::New(DType dtype, Bytes row) {
  if (row.empty() || FindOverlap(row) != live_.end()) return nullptr;
  std::optional<ShardedRow> memory = FEDAGG_TRY(TakeMemory(dtype, row.size() / SizeOf(dtype)));
  if (!memory) return nullptr;
  return std::make_unique<Lease>(*this, live_.emplace(row.data(), *std::move(memory)).first);
}

Result<std::optional<ShardedRow>> Mirrors::TakeMemory(DType dtype, size_t columns) {
  if (auto spare = spare_.extract({SizeOf(dtype), columns})) return std::move(spare.mapped());
  if (columns * SizeOf(dtype) > FEDAGG_TRY(UnallocatedRoom())) return std::nullopt;
  Result<ShardedRow> row = ShardedRow::Allocate(devices_, dtype, columns, "an update");
  if (row.ok()) return *std::move(row);
  // Free memory may be in pieces, or another process may just have taken it.
  const Trouble trouble = TakeTrouble();
  if (trouble == Trouble::kOutOfMemory) return std::nullopt;
  return Troubled(trouble, row.error());
}

// Shares are equal, so the fullest device sets the bound.
Result<size_t> Mirrors::UnallocatedRoom() const {
  size_t least = std::numeric_limits<size_t>::max();
  for (const Device& device : devices_) {
    const size_t sharing = std::ranges::count(devices_, device.ordinal(), &Device::ordinal);
    least = std::min(least, FEDAGG_TRY(device.Room()) / sharing);
  }
  return least * devices_.size();
}

Result<size_t> Mirrors::Room() const {
  size_t room = FEDAGG_TRY(UnallocatedRoom());
  for (const auto& [size, row] : spare_) room += size.first * size.second;
  return room;
}

Mirrors::Live::const_iterator Mirrors::FindOverlap(Bytes range) const {
  auto entry = live_.lower_bound(range.data() + range.size());
  if (entry == live_.begin()) return live_.end();
  const auto& [start, row] = *--entry;
  return std::less()(range.data(), start + row.columns() * row.element_size()) ? entry
                                                                               : live_.end();
}

Result<Location> Mirrors::Locate(const std::byte* address, DType dtype) const {
  if (const auto entry = FindOverlap({address, 1}); entry != live_.end()) {
    FEDAGG_CHECK(entry->second.element_size() == SizeOf(dtype));
    return Location{Location::kMirror, &entry->second, (address - entry->first) / SizeOf(dtype)};
  }
  cudaPointerAttributes found{};
  FEDAGG_TRY(Check(cudaPointerGetAttributes(&found, address), "looking for an array"));
  if (found.type != cudaMemoryTypeDevice && found.type != cudaMemoryTypeManaged) {
    return Location{Location::kHost};
  }
  if (devices_.size() > 1 || found.device != devices_.front().ordinal()) {
    return Fail("an array is on GPU {}, which is not the one in use", found.device);
  }
  if (reinterpret_cast<uintptr_t>(address) % SizeOf(dtype) != 0) {
    return Fail("an array on the GPU is not aligned for {}", NameOf(dtype));
  }
  return Location{Location::kDevice};
}

}  // namespace fedagg::cuda

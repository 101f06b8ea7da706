#include "cuda/mirrors.h"

#include <algorithm>
#include <limits>

namespace fedagg::cuda {

class Mirrors::Lease final : public Mirror {
 public:
  Lease(Mirrors& owner, Live::iterator entry) : owner_(owner), entry_(entry) {}

  // Waits, because a copy may still be using the host row. The error can be ignored: a permanent
  // fault is reported again by the next call.
  ~Lease() override {
    (void)WaitForAll(owner_.devices_);
    ShardedRow row = std::move(owner_.live_.extract(entry_).mapped());
    const std::pair size(row.element_size(), row.columns());
    owner_.spare_.emplace(size, std::move(row));
  }

  Status Upload() override { return entry_->second.Upload(entry_->first, owner_.registry_); }

  Status StartDownload(std::byte* row) override {
    FEDAGG_CHECK(row == entry_->first);
    return entry_->second.Download(row, owner_.registry_);
  }

  Status WaitForCopies() override { return WaitForAll(owner_.devices_); }

 private:
  Mirrors& owner_;
  Live::iterator entry_;
};

Result<std::unique_ptr<Mirror>> Mirrors::New(DType dtype, Bytes row) {
  if (row.empty() || FindOverlap(row) != live_.end()) return nullptr;
  if (devices_.front().maps_host_memory() && registry_.Find(row) != nullptr) return nullptr;
  std::optional<ShardedRow> memory = FEDAGG_TRY(TakeMemory(dtype, row.size() / SizeOf(dtype)));
  if (!memory) return nullptr;
  return std::make_unique<Lease>(*this, live_.emplace(row.data(), *std::move(memory)).first);
}

Result<std::optional<ShardedRow>> Mirrors::TakeMemory(DType dtype, size_t columns) {
  if (auto spare = spare_.extract({SizeOf(dtype), columns})) return std::move(spare.mapped());
  if (columns * SizeOf(dtype) > FEDAGG_TRY(UnallocatedBytes())) return std::nullopt;
  Result<ShardedRow> row = ShardedRow::Allocate(devices_, dtype, columns, "an update");
  if (row.ok()) return *std::move(row);
  // Free memory may be fragmented, or another process may just have taken it.
  const DeviceError kind = TakeDeviceError();
  if (kind == DeviceError::kOutOfMemory) return std::nullopt;
  return RecordError(kind, row.error());
}

// All shards have the same size, so the device with the least free memory sets the limit.
Result<size_t> Mirrors::UnallocatedBytes() const {
  size_t min_bytes = std::numeric_limits<size_t>::max();
  for (const Device& device : devices_) {
    const size_t sharing = std::ranges::count(devices_, device.ordinal(), &Device::ordinal);
    min_bytes = std::min(min_bytes, FEDAGG_TRY(device.FreeBytes()) / sharing);
  }
  return min_bytes * devices_.size();
}

Result<size_t> Mirrors::FreeBytes() const {
  size_t bytes = FEDAGG_TRY(UnallocatedBytes());
  for (const auto& [size, row] : spare_) bytes += size.first * size.second;
  return devices_.front().maps_host_memory() ? std::max(bytes, registry_.budget()) : bytes;
}

Mirrors::Live::const_iterator Mirrors::FindOverlap(Bytes range) const {
  auto entry = live_.lower_bound(range.data() + range.size());
  if (entry == live_.begin()) return live_.end();
  const auto& [start, row] = *--entry;
  return std::less()(range.data(), start + row.columns() * row.element_size()) ? entry
                                                                               : live_.end();
}

std::pair<const ShardedRow*, const std::byte*> Mirrors::Find(const std::byte* address) const {
  const auto entry = FindOverlap({address, 1});
  if (entry == live_.end()) return {};
  return {&entry->second, entry->first};
}

}  // namespace fedagg::cuda

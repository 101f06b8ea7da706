#include "core/update/update_store.h"

#include <algorithm>

namespace fedagg {

std::shared_ptr<UpdateStore> UpdateStore::Make(std::shared_ptr<const Schema> schema,
                                               StoreLimits limits) {
  return std::shared_ptr<UpdateStore>(new UpdateStore(std::move(schema), std::move(limits)));
}

UpdateStore::UpdateStore(std::shared_ptr<const Schema> schema, StoreLimits limits)
    : schema_(std::move(schema)),
      limits_(std::move(limits)),
      max_uploads_(limits_.upload_bytes / std::max<size_t>(schema_->byte_size(), 1)) {}

Result<std::shared_ptr<Model>> UpdateStore::ReserveUpload(TimePoint since) {
  auto slot = FindSlot(since);
  if (!slot.ok() && limits_.on_out_of_space) limits_.on_out_of_space(slot.error());
  return slot;
}

Result<std::shared_ptr<Model>> UpdateStore::FindSlot(TimePoint since) {
  std::unique_lock lock(mutex_);
  do {
    since = std::max(since, last_fast_upload_end_);
    const bool may_wait = slow_time_ < limits_.wait_timeout;
    if (HasFreeSlotBy(may_wait ? since + limits_.wait_timeout : Clock::now(), lock)) {
      return TakeMemory(true);
    }
  } while (last_fast_upload_end_ > since);
  lock.unlock();
  return Spill();
}

bool UpdateStore::AwaitFreeSlot(Duration timeout) {
  std::unique_lock lock(mutex_);
  return HasFreeSlotBy(Clock::now() + std::min(timeout, limits_.wait_timeout), lock);
}

bool UpdateStore::HasFreeSlotBy(TimePoint deadline, std::unique_lock<std::mutex>& lock) {
  const auto has_free_slot = [this] { return uploads_ < max_uploads_; };
  return max_uploads_ > 0 && slot_freed_.wait_until(lock, deadline, has_free_slot);
}

Result<std::shared_ptr<Model>> UpdateStore::ReserveResult() {
  const std::lock_guard lock(mutex_);
  return TakeMemory(false);
}

size_t UpdateStore::uploads_held() const {
  const std::lock_guard lock(mutex_);
  return uploads_;
}

size_t UpdateStore::uploads_spilled() const {
  const std::lock_guard lock(mutex_);
  return spilled_.size();
}

void UpdateStore::Evict() const {
  const std::lock_guard lock(mutex_);
  for (const auto& [start, model] : spilled_) model->Evict();
}

Result<std::optional<Buffer>> UpdateStore::ViewIfSpilled(Bytes part) const {
  const std::lock_guard lock(mutex_);
  const auto after = spilled_.upper_bound(part.data());
  if (after == spilled_.begin()) return std::nullopt;
  const auto& [start, model] = *std::prev(after);
  if (!std::less()(part.data(), start + model->bytes().size())) return std::nullopt;
  return FEDAGG_TRY(model->View(part));
}

// The caller must hold mutex_.
Result<std::shared_ptr<Model>> UpdateStore::TakeMemory(bool upload) {
  if (free_.empty()) free_.push_back(std::make_unique<Model>(FEDAGG_TRY(Model::Allocate(schema_))));
  Model* const slot = free_.back().release();
  free_.pop_back();
  if (upload) ++uploads_;
  const TimePoint taken = Clock::now();
  return std::shared_ptr<Model>(slot, [store = shared_from_this(), upload, taken](Model* used) {
    const std::lock_guard lock(store->mutex_);
    store->free_.emplace_back(used);
    if (upload) store->EndUpload(taken);
    store->slot_freed_.notify_all();
  });
}

// The caller must hold mutex_.
void UpdateStore::EndUpload(TimePoint start) {
  --uploads_;
  const TimePoint now = Clock::now();
  if (now - start < limits_.fast_upload) {
    last_fast_upload_end_ = now;
    slow_time_ = {};
  } else {
    slow_time_ += (now - start) / max_uploads_;
  }
}

Result<std::shared_ptr<Model>> UpdateStore::Spill() {
  auto slot = std::make_unique<Model>(FEDAGG_TRY(Model::Spilled(schema_, limits_.spill_folder)));
  const std::lock_guard lock(mutex_);
  spilled_.emplace(slot->bytes().data(), slot.get());
  return std::shared_ptr<Model>(slot.release(), [store = shared_from_this()](Model* used) {
    const std::unique_ptr<Model> owned(used);
    const std::lock_guard erase_lock(store->mutex_);
    store->spilled_.erase(used->bytes().data());
  });
}

}  // namespace fedagg

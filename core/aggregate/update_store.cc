#include "core/aggregate/update_store.h"

#include <algorithm>
#include <chrono>
#include <limits>

namespace fedagg {
namespace {

// After this the backlog is exceeded: using more memory is better than stalling a transport.
constexpr auto kPatience = std::chrono::seconds(5);

}  // namespace

std::shared_ptr<UpdateStore> UpdateStore::Make(std::shared_ptr<const Schema> schema,
                                               std::optional<size_t> backlog_bytes) {
  const size_t most_uploads = backlog_bytes.value_or(std::numeric_limits<size_t>::max()) /
                              std::max<size_t>(schema->byte_size(), 1);
  return std::shared_ptr<UpdateStore>(
      new UpdateStore(std::move(schema), std::max<size_t>(most_uploads, 1)));
}

Result<std::shared_ptr<Model>> UpdateStore::ReserveUpload() { return Reserve(true); }

Result<std::shared_ptr<Model>> UpdateStore::ReserveResult() { return Reserve(false); }

size_t UpdateStore::uploads_held() const {
  const std::lock_guard lock(mutex_);
  return uploads_;
}

Result<std::shared_ptr<Model>> UpdateStore::Reserve(bool upload) {
  std::unique_lock lock(mutex_);
  if (upload) given_back_.wait_for(lock, kPatience, [this] { return uploads_ < most_uploads_; });
  if (free_.empty()) free_.push_back(std::make_unique<Model>(FEDAGG_TRY(Model::Allocate(schema_))));
  std::unique_ptr<Model> slot = std::move(free_.back());
  free_.pop_back();
  if (upload) ++uploads_;
  lock.unlock();
  return std::shared_ptr<Model>(slot.release(), [store = shared_from_this(), upload](Model* used) {
    store->GiveBack(std::unique_ptr<Model>(used), upload);
  });
}

void UpdateStore::GiveBack(std::unique_ptr<Model> slot, bool upload) {
  const std::lock_guard lock(mutex_);
  free_.push_back(std::move(slot));
  if (upload) --uploads_;
  given_back_.notify_one();
}

}  // namespace fedagg

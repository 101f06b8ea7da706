#include "core/aggregate/update_store.h"

namespace fedagg {

std::shared_ptr<UpdateStore> UpdateStore::Make(std::shared_ptr<const Schema> schema) {
  return std::shared_ptr<UpdateStore>(new UpdateStore(std::move(schema)));
}

Result<std::shared_ptr<Model>> UpdateStore::Reserve() {
  return std::shared_ptr<Model>(
      FEDAGG_TRY(Take()).release(),
      [store = shared_from_this()](Model* slot) { store->GiveBack(std::unique_ptr<Model>(slot)); });
}

size_t UpdateStore::slots_in_use() const {
  const std::lock_guard lock(mutex_);
  return in_use_;
}

Result<std::unique_ptr<Model>> UpdateStore::Take() {
  const std::lock_guard lock(mutex_);
  if (free_.empty()) free_.push_back(std::make_unique<Model>(FEDAGG_TRY(Model::Allocate(schema_))));
  std::unique_ptr<Model> slot = std::move(free_.back());
  free_.pop_back();
  ++in_use_;
  return slot;
}

void UpdateStore::GiveBack(std::unique_ptr<Model> slot) {
  const std::lock_guard lock(mutex_);
  free_.push_back(std::move(slot));
  --in_use_;
}

}  // namespace fedagg

#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "core/tensor/model.h"

namespace fedagg {

// Memory for models of one schema. An upload is a transaction: reserve a slot, write it, Seal it.
// Dropping the last handle, at any stage and on any thread, frees the slot for the next upload, so
// a steady run allocates nothing. Thread-safe.
class UpdateStore : public std::enable_shared_from_this<UpdateStore> {
 public:
  static std::shared_ptr<UpdateStore> Make(std::shared_ptr<const Schema> schema);

  const Schema& schema() const { return *schema_; }

  // The slot holds stale values. It keeps the store alive.
  Result<std::shared_ptr<Model>> Reserve();

  size_t slots_in_use() const;

 private:
  explicit UpdateStore(std::shared_ptr<const Schema> schema) : schema_(std::move(schema)) {}

  Result<std::unique_ptr<Model>> Take();
  void GiveBack(std::unique_ptr<Model> slot);

  const std::shared_ptr<const Schema> schema_;
  mutable std::mutex mutex_;
  std::vector<std::unique_ptr<Model>> free_;  // Guarded by mutex_.
  size_t in_use_ = 0;                         // Guarded by mutex_.
};

}  // namespace fedagg

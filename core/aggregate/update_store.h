#pragma once

#include <condition_variable>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "core/tensor/model.h"

namespace fedagg {

// Memory for models of one schema. An upload is a transaction: reserve a slot, write it, Seal it.
// Dropping the last handle, at any stage and on any thread, frees the slot for the next upload, so
// a steady run allocates nothing. Slots hold stale values, and keep the store alive. Thread-safe.
class UpdateStore : public std::enable_shared_from_this<UpdateStore> {
 public:
  // `backlog_bytes` is for updates that are freed as fast as they can be folded: it is how much of
  // them may be waiting, though one always may.
  static std::shared_ptr<UpdateStore> Make(std::shared_ptr<const Schema> schema,
                                           std::optional<size_t> backlog_bytes = std::nullopt);

  const Schema& schema() const { return *schema_; }

  // Waits, for some seconds at most, while the backlog is full.
  Result<std::shared_ptr<Model>> ReserveUpload();

  // For a global model, which is no part of the backlog. Never waits.
  Result<std::shared_ptr<Model>> ReserveResult();

  size_t uploads_held() const;

 private:
  UpdateStore(std::shared_ptr<const Schema> schema, size_t most_uploads)
      : schema_(std::move(schema)), most_uploads_(most_uploads) {}

  Result<std::shared_ptr<Model>> Reserve(bool upload);
  void GiveBack(std::unique_ptr<Model> slot, bool upload);

  const std::shared_ptr<const Schema> schema_;
  const size_t most_uploads_;
  mutable std::mutex mutex_;
  std::condition_variable given_back_;
  std::vector<std::unique_ptr<Model>> free_;  // Guarded by mutex_.
  size_t uploads_ = 0;                        // Guarded by mutex_.
};

}  // namespace fedagg

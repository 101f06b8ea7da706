#pragma once

#include <condition_variable>
#include <filesystem>
#include <functional>
#include <limits>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "core/base/clock.h"
#include "core/tensor/model.h"

namespace fedagg {

struct StoreLimits {
  // The most bytes of uploads that may be in memory at once.
  size_t upload_bytes = std::numeric_limits<size_t>::max();
  Duration wait_timeout{};             // How long a further upload waits for memory.
  std::filesystem::path spill_folder;  // Where an upload goes after that wait.
  // Called if an upload fits neither in memory nor on disk, before ReserveUpload returns the error.
  // The client is not at fault in that case.
  std::function<void(const Error&)> on_out_of_space;
  // Every wait starts again when an upload frees its memory within this time. The queue is then
  // moving faster than spilling would. Once slower uploads alone have filled the memory for a whole
  // wait timeout, no upload waits until one is fast again.
  Duration fast_upload{};
};

// Provides the memory for models of one schema, in slots of one model each. It is thread-safe.
//
// An upload is a transaction: reserve a slot, write to it, and Seal it. Dropping the last handle,
// at any stage and on any thread, frees the slot for the next upload. So a steady run allocates no
// memory. A reserved slot holds stale values, and keeps the store alive.
class UpdateStore : public std::enable_shared_from_this<UpdateStore> {
 public:
  static std::shared_ptr<UpdateStore> Make(std::shared_ptr<const Schema> schema,
                                           StoreLimits limits = {});

  const Schema& schema() const { return *schema_; }

  // Returns a slot in memory, if there is a free slot before a wait that began at `since`
  // times out. Otherwise returns a slot that is spilled to disk.
  Result<std::shared_ptr<Model>> ReserveUpload(TimePoint since = Clock::now());

  // Waits until a slot in memory is free, for at most `timeout` and at most the wait timeout.
  // Returns whether a slot is free. It is not reserved, so another thread may still take it.
  bool AwaitFreeSlot(Duration timeout);

  // Returns a slot for a global model. The limits do not apply to it, so this never waits.
  Result<std::shared_ptr<Model>> ReserveResult();

  size_t max_uploads() const { return max_uploads_; }  // How many uploads fit in memory.
  size_t uploads_held() const;                         // The number of uploads in memory.
  size_t uploads_spilled() const;

  // Evicts every spilled slot.
  void Evict() const;

  // Returns an addressable view of `part` if it lies in a spilled slot, and otherwise nothing.
  Result<std::optional<Buffer>> ViewIfSpilled(Bytes part) const;

 private:
  UpdateStore(std::shared_ptr<const Schema> schema, StoreLimits limits);

  bool HasFreeSlotBy(TimePoint deadline, std::unique_lock<std::mutex>& lock);
  Result<std::shared_ptr<Model>> FindSlot(TimePoint since);
  Result<std::shared_ptr<Model>> TakeMemory(bool upload);
  void EndUpload(TimePoint start);
  Result<std::shared_ptr<Model>> Spill();

  const std::shared_ptr<const Schema> schema_;
  const StoreLimits limits_;
  const size_t max_uploads_;

  mutable std::mutex mutex_;  // Guards the members below.
  std::condition_variable slot_freed_;
  std::vector<std::unique_ptr<Model>> free_;
  size_t uploads_ = 0;
  TimePoint last_fast_upload_end_ = TimePoint::min();
  // This is how long the average slot has held slow uploads since the last fast upload ended.
  Duration slow_time_{};
  std::map<const std::byte*, const Model*> spilled_;  // Keyed by the model's first address.
};

}  // namespace fedagg

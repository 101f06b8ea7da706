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
  size_t upload_bytes = std::numeric_limits<size_t>::max();  // In memory at once.
  Duration patience{};                 // How long a further upload waits for some of that.
  std::filesystem::path spill_folder;  // Where it goes then.
  // Hears first if there is no room at all, which is no fault of the client's.
  std::function<void(const Error&)> on_no_room;
};

// Room for models of one schema. An upload is a transaction: reserve a slot, write it, Seal it.
// Dropping the last handle, at any stage and on any thread, frees the slot for the next upload, so
// a steady run allocates nothing. Slots hold stale values, and keep the store alive. Thread-safe.
class UpdateStore : public std::enable_shared_from_this<UpdateStore> {
 public:
  static std::shared_ptr<UpdateStore> Make(std::shared_ptr<const Schema> schema,
                                           StoreLimits limits = {});

  const Schema& schema() const { return *schema_; }

  // A slot in memory if there is one within the patience, counted from `since`; else a spilled one.
  Result<std::shared_ptr<Model>> ReserveUpload(TimePoint since = Clock::now());

  // Whether a slot in memory is free, or comes free within `most`. Another thread may take it
  // first.
  bool AwaitRoom(Duration most);

  // For a global model, which is outside the limits. Never waits.
  Result<std::shared_ptr<Model>> ReserveResult();

  size_t uploads_held() const;  // In memory.
  size_t uploads_spilled() const;

  // Evicts every spilled slot.
  void Evict() const;

  // An addressable view of `part`, if that lies in a spilled slot; else nothing.
  Result<std::optional<Buffer>> ViewIfSpilled(Bytes part) const;

 private:
  UpdateStore(std::shared_ptr<const Schema> schema, StoreLimits limits);

  bool HasRoomBy(TimePoint deadline, std::unique_lock<std::mutex>& lock);
  Result<std::shared_ptr<Model>> FindRoom(TimePoint since);
  Result<std::shared_ptr<Model>> TakeMemory(bool upload);
  Result<std::shared_ptr<Model>> Spill();

  const std::shared_ptr<const Schema> schema_;
  const StoreLimits limits_;
  const size_t most_uploads_;

  mutable std::mutex mutex_;  // Guards the rest.
  std::condition_variable given_back_;
  std::vector<std::unique_ptr<Model>> free_;
  size_t uploads_ = 0;
  std::map<const std::byte*, const Model*> spilled_;  // By their first addresses.
};

}  // namespace fedagg

#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <optional>

#include "client/sdk/mqtt_route.h"
#include "core/concurrency/thread_pool.h"
#include "proto/mqtt/object.h"

namespace fedagg::sdk {

// Carries one task's models from and to the store, on a thread of its own. Its calls come one at a
// time, and do not block.
class ObjectTransferWorker {
 public:
  // These are called on its thread, and not for work that has been dropped.
  struct Callbacks {
    std::function<Status(v1::Chunk&, const std::stop_token&)> on_chunk;
    std::function<void(v1::Stored)> on_stored;
    std::function<void(Error)> on_failure;
  };

  ObjectTransferWorker(const StoreAccess& store, Callbacks callbacks)
      : store_(store), callbacks_(std::move(callbacks)) {}
  ~ObjectTransferWorker() { Cancel(); }

  void Download(v1::Download download, v1::GlobalModel model, v1::Fetch fetch);

  // Each grant is for a part of the model that was loaded.
  void SetModel(std::shared_ptr<const Model> model);
  void Upload(v1::Grant grant);
  uint64_t uploaded() const { return uploaded_; }

  // Gives up what it is doing, and what it holds.
  void Cancel();

 private:
  void Post(std::function<Status(const std::stop_token&)> job);

  const StoreAccess& store_;
  const Callbacks callbacks_;
  std::stop_source stop_;
  std::atomic<uint64_t> uploaded_ = 0;
  std::optional<Result<mqtt::Object>> object_;  // The worker's.
  ThreadPool worker_;
};

}  // namespace fedagg::sdk

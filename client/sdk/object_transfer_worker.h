#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <optional>

#include "client/sdk/mqtt_route.h"
#include "core/concurrency/thread_pool.h"
#include "proto/mqtt/object.h"

namespace fedagg::sdk {

// Downloads and uploads one task's models, on its own thread. Call its methods one at a time. They
// do not block.
class ObjectTransferWorker {
 public:
  // The worker calls these on its own thread. It does not call them for cancelled work.
  struct Callbacks {
    std::function<Status(v1::Chunk&, const std::stop_token&)> on_chunk;
    std::function<void(v1::Stored)> on_stored;
    std::function<void(Error)> on_failure;
  };

  ObjectTransferWorker(const StoreAccess& store, Callbacks callbacks)
      : store_(store), callbacks_(std::move(callbacks)) {}
  ~ObjectTransferWorker() { Cancel(); }

  // Downloads what `fetch` asks for, and passes it to `on_chunk`.
  void Download(v1::Download download, v1::GlobalModel model, v1::Fetch fetch);

  // SetModel sets the model to upload. Each Upload then stores the part of it that the grant names.
  void SetModel(std::shared_ptr<const Model> model);
  void Upload(v1::Grant grant);
  uint64_t uploaded() const { return uploaded_; }

  // Cancels all transfers, and releases the model.
  void Cancel();

 private:
  void Post(std::function<Status(const std::stop_token&)> job);

  const StoreAccess& store_;
  const Callbacks callbacks_;
  std::stop_source stop_;
  std::atomic<uint64_t> uploaded_ = 0;
  std::optional<Result<mqtt::Object>> object_;  // Only the worker's thread uses this.
  ThreadPool worker_;
};

}  // namespace fedagg::sdk

#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "core/concurrency/thread_pool.h"
#include "core/concurrency/ticker.h"
#include "core/net/s3/upload.h"
#include "proto/mqtt/envelope.pb.h"
#include "server/transport/channel.h"

namespace fedagg::mqtt {

// An object of this run. Its upload may be incomplete. When the last pointer to a StoredObject is
// dropped, the object is deleted from the store.
struct StoredObject {
  s3::Upload upload;
  std::shared_ptr<const Schema> schema;
  uint64_t header_bytes;
};

// Manages a run's models and updates in the S3 store. Methods that are not const must be called on
// `loop`, unless their comment says otherwise. Their `done` callbacks run there too.
class ModelObjectStore {
 public:
  using UploadResult = Result<std::shared_ptr<const StoredObject>>;

  // Up to `max_transfers` objects are transferred at once. If the store no longer accepts the
  // server, `on_failure` is called on the loop, perhaps more than once.
  ModelObjectStore(s3::Bucket bucket, const std::string& run_id, ThreadPool& loop,
                   size_t max_transfers, std::function<void(const Error&)> on_failure);

  // Checks that the store lets the server write and delete. Call this first.
  Status Probe(Duration timeout, const std::stop_token& stop) const;

  // Deletes every object of this run id. At the start, these are what an earlier server has left.
  Status DeleteAll(const std::stop_token& stop) const;

  // Refreshes the access keys in the background from now on, so that the loop never waits for keys
  // when it signs a link. Call it once, on the thread that starts the transport.
  void StartRefreshingKeys();

  // Checks whether the store still accepts the server's keys. Call when the store may have refused
  // a link that a client used.
  void CheckKeys();

  // Calls `done` once the model or the patch is in the store. It is uploaded once, however many
  // callers ask for it. `kind` is "model" or "patch", and starts the object's name.
  void UploadOnce(std::string_view kind, const GlobalModel& model,
                  std::function<void(const UploadResult&)> done);

  // Call when a client fails to download the model. Reads the object back. If it is missing or
  // corrupt, the next UploadOnce uploads it again.
  void VerifyOrInvalidate(const std::shared_ptr<const StoredObject>& model);

  // Passes the object's values to `on_chunk`, starting at the offset in `fetch`. It blocks.
  Status Read(const StoredObject& object, const v1::Fetch& fetch,
              const std::function<Status(v1::Chunk&)>& on_chunk, const std::stop_token& stop) const;

  // Prepares an object whose key cannot be guessed. Nothing is uploaded yet.
  Result<std::shared_ptr<StoredObject>> NewObject(std::string_view stem,
                                                  const std::shared_ptr<const Schema>& schema);

  // These sign a link that a client can use without keys of its own.
  v1::Link LinkFor(const s3::Action& action,
                   std::chrono::seconds lifetime = std::chrono::hours(1)) const;
  v1::Download DownloadOf(const StoredObject& model,
                          std::chrono::seconds lifetime = std::chrono::hours(1)) const;

  // Runs `job` on a transfer thread, and then `done` on the loop. Close requests `stop`.
  void RunAsync(std::stop_source stop, std::function<Status(const std::stop_token&)> job,
                std::function<void(const Status&)> done);

  // Stops all transfers, and deletes every object except `kept`, which may be null. Do not call
  // this on the loop.
  void Close(const StoredObject* kept);

 private:
  using Key = std::pair<uint64_t, uint64_t>;  // A model's round and digest.
  struct CacheEntry {
    // The object is kept for clients that ask later, for as long as the server has its source.
    std::weak_ptr<const Model> source;
    std::shared_ptr<const StoredObject> object;
    std::vector<std::function<void(const UploadResult&)>> waiting;
  };

  Status Put(const SealedModel& model, s3::Upload& upload, const std::stop_token& stop) const;
  void Remove(const s3::Upload& upload);
  void ReportFailure(const Error& error);

  const s3::Bucket bucket_;
  const std::string prefix_;
  ThreadPool& loop_;
  const std::function<void(const Error&)> on_failure_;
  std::stop_source closing_;
  std::vector<s3::Upload> not_removed_;  // Only `delete_worker_` uses this.
  ThreadPool delete_worker_;
  ThreadPool transfer_pool_;

  std::map<Key, CacheEntry> cache_;
  TimePoint next_verification_;
  bool is_checking_keys_ = false;

  std::optional<Ticker> key_refresher_;
};

}  // namespace fedagg::mqtt

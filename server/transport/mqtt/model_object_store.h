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

// An object of ours, from its first part on. Dropping the last handle removes it from the store.
struct StoredObject {
  s3::Upload upload;
  std::shared_ptr<const Schema> schema;
  uint64_t header_bytes;
};

// A run's objects in the store. Calls that are not const, and their answers, are on `loop`.
class ModelObjectStore {
 public:
  using UploadResult = Result<std::shared_ptr<const StoredObject>>;

  // Up to `lanes` objects are on their way at once. `on_failure` is called on the loop, perhaps
  // more than once, if the store will no longer have the server.
  ModelObjectStore(s3::Bucket bucket, const std::string& run_id, ThreadPool& loop, size_t lanes,
                   std::function<void(const Error&)> on_failure);

  // Before all else: whether the store will have us; and removing what an earlier start has left.
  Status Probe(Duration patience, const std::stop_token& stop) const;
  Status Sweep(const std::stop_token& stop) const;

  // Keeps the keys fresh from here on, so that the loop can sign links without waiting for any.
  void StartRefreshingKeys();

  // A client may have had a link refused. This finds out whether the store still takes our keys.
  void CheckKeys();

  // Gives the model's object once it is in the store. However many ask, it is put there once.
  void Shelve(const GlobalModel& model, std::function<void(const UploadResult&)> done);

  // A client could not get it. If we cannot either, the next to ask has it put there anew.
  void Doubt(const std::shared_ptr<const StoredObject>& model);

  // Gives the values from `fetch` on.
  Status Read(const StoredObject& parcel, const v1::Fetch& fetch,
              const std::function<Status(v1::Chunk&)>& on_chunk, const std::stop_token& stop) const;

  // With a key that nobody can foresee.
  Result<std::shared_ptr<StoredObject>> NewParcel(std::string_view stem,
                                                  const std::shared_ptr<const Schema>& schema);

  v1::Link LinkFor(const s3::Action& action,
                   std::chrono::seconds lifetime = std::chrono::hours(1)) const;
  v1::Download DownloadOf(const StoredObject& model,
                          std::chrono::seconds lifetime = std::chrono::hours(1)) const;

  // Runs `job` in a lane, and then `done` on the loop. `stop` is requested at the end of the run.
  void Carry(std::stop_source stop, std::function<Status(const std::stop_token&)> job,
             std::function<void(const Status&)> done);

  // Not on the loop. Ends all transfers; and removes every object but `kept`, which may be null.
  void Close(const StoredObject* kept);

 private:
  using Key = std::pair<uint64_t, uint64_t>;  // Of a model's version.
  struct CacheEntry {
    std::weak_ptr<const StoredObject> parcel;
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
  std::vector<s3::Upload> not_removed_;  // The janitor's.
  ThreadPool janitor_;
  ThreadPool lanes_;

  std::map<Key, CacheEntry> shelves_;
  std::shared_ptr<const StoredObject> newest_;  // Kept for those who have yet to ask.
  uint64_t newest_round_ = 0;
  TimePoint next_doubt_;
  bool is_checking_keys_ = false;

  std::optional<Ticker> key_refresher_;
};

}  // namespace fedagg::mqtt

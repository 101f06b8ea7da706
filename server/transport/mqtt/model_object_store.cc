#include "server/transport/mqtt/model_object_store.h"

#include "core/base/checksum.h"
#include "core/concurrency/deadline.h"
#include "core/concurrency/sleep.h"
#include "core/crypto/secret_random.h"
#include "core/log/log.h"
#include "core/net/s3/remove.h"
#include "core/text/text.h"
#include "proto/mqtt/object.h"
#include "proto/native/transfer.h"

namespace fedagg::mqtt {
namespace {

constexpr Duration kVerificationInterval = std::chrono::seconds(10);
constexpr Duration kKeyRefreshInterval = std::chrono::milliseconds(500);

constexpr Duration kStartRequestTimeout =
    std::chrono::seconds(15);                                       // For one request of DeleteAll.
constexpr Duration kCloseRequestTimeout = std::chrono::seconds(5);  // For one request of Close.
constexpr Duration kDeleteAllTimeout = std::chrono::minutes(5);     // For all requests together.

}  // namespace

// The server deletes everything under the prefix, so the prefix is one that no user would choose.
ModelObjectStore::ModelObjectStore(s3::Bucket bucket, const std::string& run_id, ThreadPool& loop,
                                   size_t max_transfers,
                                   std::function<void(const Error&)> on_failure)
    : bucket_(std::move(bucket)),
      prefix_(fmt::format("{}fedagg-v1/{}/", bucket_.prefix(), run_id)),
      loop_(loop),
      on_failure_(std::move(on_failure)),
      transfer_pool_(max_transfers) {}

Status ModelObjectStore::Probe(Duration timeout, const std::stop_token& stop) const {
  FEDAGG_TRY(bucket_.RefreshKeys(stop));  // This call has its own, longer deadline.
  const Deadline deadline(timeout, stop);
  const std::string region = bucket_.region();
  FEDAGG_TRY(bucket_.RequestFor({"PUT", prefix_ + "probe"}).Send(deadline.token()));
  if (bucket_.region() != region) {
    LogInfo("the bucket is in the region {}, not {}", bucket_.region(), region);
  }
  return s3::Remove(bucket_, prefix_ + "probe", deadline.token());
}

Status ModelObjectStore::DeleteAll(const std::stop_token& stop) const {
  return s3::RemovePrefix(bucket_, prefix_, "", kStartRequestTimeout,
                          Deadline(kDeleteAllTimeout, stop).token());
}

void ModelObjectStore::StartRefreshingKeys() {
  key_refresher_.emplace(kKeyRefreshInterval, [this] {
    const Status usable = bucket_.RefreshKeys(closing_.get_token());
    if (!usable.ok()) ReportFailure(usable.error());
  });
}

// The object does not exist, but that does not matter. If the store refuses the keys, this request
// makes the bucket replace them. If they cannot be replaced, the next refresh fails.
void ModelObjectStore::CheckKeys() {
  if (std::exchange(is_checking_keys_, true)) return;
  const auto get = [this](const std::stop_token& stop) {
    (void)bucket_.RequestFor({"GET", prefix_ + "probe"}).Send(stop);
    return Status();
  };
  RunAsync({}, get, [this](const Status&) { is_checking_keys_ = false; });
}

void ModelObjectStore::ReportFailure(const Error& error) {
  if (!closing_.stop_requested()) loop_.Post([this, error] { on_failure_(error); });
}

void ModelObjectStore::UploadOnce(std::string_view kind, const GlobalModel& model,
                                  std::function<void(const UploadResult&)> done) {
  std::erase_if(cache_, [](const auto& entry) {
    return entry.second.source.expired() && entry.second.waiting.empty();
  });
  const Key key(model.version.round, model.version.digest);
  CacheEntry& cached = cache_[key];
  cached.source = model.values;
  if (const auto stored = cached.object) return done(stored);
  cached.waiting.push_back(std::move(done));
  if (cached.waiting.size() > 1) return;
  // This cannot fail: a global model was already saved as safetensors, so its names are valid.
  const std::string stem = fmt::format("{}-{:06}", kind, key.first);
  const auto object = *NewObject(stem, model.values->shared_schema());
  const auto put = [this, values = model.values, object](const std::stop_token& stop) {
    return Put(values, object->upload, stop);
  };
  RunAsync({}, put, [this, key, object](const Status& stored) {
    if (stored.ok()) {
      cache_[key].object = object;
    } else if (stored.error().code == ErrorCode::kTurnedAway) {
      ReportFailure(stored.error());
    }
    for (const auto& callback : std::exchange(cache_[key].waiting, {})) {
      callback(stored.ok() ? UploadResult(object) : stored.error());
    }
  });
}

void ModelObjectStore::VerifyOrInvalidate(const std::shared_ptr<const StoredObject>& model) {
  if (Clock::now() < next_verification_) return CheckKeys();
  next_verification_ = TimePoint::max();
  const auto check = [](const v1::Chunk& chunk) {
    return Checksum(AsBytes(chunk.data()), chunk.offset()) == chunk.checksum()
               ? Status()
               : Fail("it does not match its checksums");
  };
  const auto read = [this, model, check](const std::stop_token& stop) {
    return Read(*model, {}, check, stop);
  };
  RunAsync({}, read, [this, model](const Status& verified) {
    next_verification_ = Clock::now() + kVerificationInterval;
    if (verified.ok() || verified.error().code == ErrorCode::kUnreachable ||
        closing_.stop_requested())
      return;
    LogWarning("putting the model in the store again: {}", verified.error().message);
    std::erase_if(cache_, [&](const auto& entry) { return entry.second.object == model; });
  });
}

Status ModelObjectStore::Read(const StoredObject& object, const v1::Fetch& fetch,
                              const std::function<Status(v1::Chunk&)>& on_chunk,
                              const std::stop_token& stop) const {
  return ObjectReader{bucket_.RequestFor(object.upload.Get()), object.schema, object.header_bytes,
                      fetch, on_chunk}
      .Read(stop);
}

Status ModelObjectStore::Put(const SealedModel& model, s3::Upload& upload,
                             const std::stop_token& stop) const {
  const Object object = FEDAGG_TRY(Object::Of(model));
  FEDAGG_TRY(upload.Begin(stop));
  while (!upload.has_all_parts()) {
    s3::Request put = bucket_.RequestFor(upload.NextAction());
    put.body = object.Slice(upload.next());
    const s3::Request::Response response = FEDAGG_TRY(put.Send(stop));
    FEDAGG_TRY(upload.Add(response.etag));
  }
  return upload.Complete(stop);
}

Result<std::shared_ptr<StoredObject>> ModelObjectStore::NewObject(
    std::string_view stem, const std::shared_ptr<const Schema>& schema) {
  const uint64_t header_bytes = FEDAGG_TRY(HeaderBytes(schema));
  const std::string key =
      fmt::format("{}{}-{}.safetensors", prefix_, stem, Hex(crypto::RandomBytes(16)));
  const auto drop = [this](const StoredObject* object) {
    Remove(object->upload);
    delete object;
  };
  return std::shared_ptr<StoredObject>(
      new StoredObject{
          {bucket_, key, header_bytes + native::WireSize(*schema)}, schema, header_bytes},
      drop);
}

// If a deletion fails, it is tried again after the next successful deletion, at Close, and at the
// next start.
void ModelObjectStore::Remove(const s3::Upload& upload) {
  if (closing_.stop_requested()) return;
  delete_worker_.Post([this, upload] {
    const bool has_warned = !not_removed_.empty();
    for (not_removed_.push_back(upload); !not_removed_.empty(); not_removed_.pop_back()) {
      if (closing_.stop_requested()) return;
      const Status removed = not_removed_.back().Remove(closing_.get_token());
      if (removed.ok()) continue;
      if (has_warned || closing_.stop_requested()) return;
      return LogWarning("objects stay in the store for now: {}", removed.error().message);
    }
  });
}

v1::Link ModelObjectStore::LinkFor(const s3::Action& action, std::chrono::seconds lifetime) const {
  v1::Link link;
  link.set_url(bucket_.Sign(action, lifetime));
  link.set_key(action.key);
  link.mutable_query()->insert(action.query.begin(), action.query.end());
  return link;
}

v1::Download ModelObjectStore::DownloadOf(const StoredObject& model,
                                          std::chrono::seconds lifetime) const {
  v1::Download download;
  *download.mutable_link() = LinkFor(model.upload.Get(), lifetime);
  download.set_header_bytes(model.header_bytes);
  return download;
}

void ModelObjectStore::RunAsync(std::stop_source stop,
                                std::function<Status(const std::stop_token&)> job,
                                std::function<void(const Status&)> done) {
  transfer_pool_.Post(
      [this, stop = std::move(stop), job = std::move(job), done = std::move(done)]() mutable {
        const std::stop_callback on_closing(closing_.get_token(), [&] { stop.request_stop(); });
        const Status outcome = stop.stop_requested() ? Interrupted() : job(stop.get_token());
        loop_.Post([done = std::move(done), outcome] { done(outcome); });
      });
}

void ModelObjectStore::Close(const StoredObject* kept) {
  closing_.request_stop();
  key_refresher_.reset();
  transfer_pool_.Finish();
  delete_worker_.Finish();
  const Status deleted =
      s3::RemovePrefix(bucket_, prefix_, kept != nullptr ? kept->upload.Get().key : "",
                       kCloseRequestTimeout, Deadline(kDeleteAllTimeout).token());
  if (!deleted.ok())
    LogWarning("objects may be left under {}: {}", prefix_, deleted.error().message);
}

}  // namespace fedagg::mqtt

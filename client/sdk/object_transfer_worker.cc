#include "client/sdk/object_transfer_worker.h"

#include "proto/native/codec.h"
#include "proto/native/compression.h"

namespace fedagg::sdk {

void ObjectTransferWorker::Download(v1::Download download, v1::GlobalModel model, v1::Fetch fetch) {
  Post([this, download = std::move(download), model = std::move(model),
        fetch = std::move(fetch)](const std::stop_token& stop) -> Status {
    const auto schema = FEDAGG_TRY(native::SchemaOfFetch(fetch, model));
    const s3::Request get = FEDAGG_TRY(store_.RequestFor("GET", download.link(), stop));
    const auto on_chunk = [&](v1::Chunk& chunk) { return callbacks_.on_chunk(chunk, stop); };
    return mqtt::ObjectReader{get, schema, download.header_bytes(), fetch, on_chunk}.Read(stop);
  });
}

// The worker computes the checksums while the server reserves space for the update.
void ObjectTransferWorker::SetModel(std::shared_ptr<const Model> model) {
  worker_.Post([this, model = std::move(model)] {
    uploaded_ = 0;
    object_ = mqtt::Object::Of(model);
  });
}

void ObjectTransferWorker::Upload(v1::Grant grant) {
  Post([this, grant = std::move(grant)](const std::stop_token& stop) -> Status {
    if (!object_) return Fail("there is nothing to store");
    if (!object_->ok()) return object_->error();
    const mqtt::Object& object = **object_;
    if (grant.header_bytes() != object.header_bytes() || grant.begin() >= grant.end() ||
        grant.end() > object.size()) {
      return Fail("the server asks for an object of another size");
    }
    s3::Request put = FEDAGG_TRY(store_.RequestFor("PUT", grant.link(), stop));
    put.body = object.Slice({grant.begin(), grant.end()});
    put.on_sent = [&](uint64_t count) { uploaded_ = grant.begin() + count; };
    v1::Stored stored;
    stored.set_task(grant.task());
    stored.set_etag(native::ToText(FEDAGG_TRY(put.Send(stop)).etag));
    if (!stop.stop_requested()) callbacks_.on_stored(std::move(stored));
    return {};
  });
}

void ObjectTransferWorker::Cancel() {
  std::exchange(stop_, {}).request_stop();
  worker_.Post([this] { object_.reset(); });
}

void ObjectTransferWorker::Post(std::function<Status(const std::stop_token&)> job) {
  worker_.Post([this, job = std::move(job), stop = stop_.get_token()] {
    const Status done = stop.stop_requested() ? Status() : job(stop);
    if (!done.ok() && !stop.stop_requested()) callbacks_.on_failure(done.error());
  });
}

}  // namespace fedagg::sdk

#include "server/transport/mqtt/mqtt_server_stream.h"

#include "core/log/log.h"
#include "core/text/text.h"
#include "proto/native/codec.h"

namespace fedagg::mqtt {

using native::CloseReason;

// The session never sends a chunk here, because it is never given a Fetch that needs one.
void MqttServerStream::Write(native::ServerFrame frame) {
  context_.loop.Post([self = shared_from_this(), message = std::move(frame.message)]() mutable {
    self->OnWrite(std::move(message));
  });
}

void MqttServerStream::End(CloseReason close_reason, const std::string& reason) {
  context_.loop.Post(
      [self = shared_from_this(), close_reason, reason] { self->HangUp(close_reason, reason); });
}

void MqttServerStream::OnWrite(v1::ServerMessage message) {
  const std::shared_ptr<native::Session> session = session_;
  if (session == nullptr) return;
  if (message.has_task() || message.has_receipt()) transfers_.reset();
  if (message.has_task()) transfers_.emplace(message.task());
  if (message.has_fetch()) {
    transfers_->fetch = message.fetch();
  } else if (message.has_credit()) {
    transfers_->has_slot = true;
    ReadUpdateIfReady();
  } else {
    v1::Down down;
    *down.mutable_message() = std::move(message);
    SendInOrder(std::move(down));
  }
  session->OnWritten(*this);
}

void MqttServerStream::OnEnvelope(v1::Up up) {
  if (up.has_gone()) return session_->OnLastWill(*this);
  if (up.has_close()) {
    LogWarning("{} cut its stream: {}", name_, Truncate(up.close(), 500));
    if (transfers_ && transfers_->model != nullptr) {
      context_.objects.VerifyOrInvalidate(transfers_->model);
    } else {
      context_.objects.CheckKeys();
    }
    return Disconnect("as it asked");
  }
  decoder_.Add(std::move(up));
  while (session_ != nullptr) {
    const auto taken = decoder_.Take();
    if (!taken.ok()) return DisconnectWithError(taken.error());
    const std::optional<v1::Up>& next = *taken;
    if (!next) return;
    if (next->has_stored()) {
      OnStored(next->stored());
    } else {
      OnMessage(*next);
    }
  }
}

void MqttServerStream::OnMessage(const v1::Up& up) {
  const v1::ClientMessage& message = up.message();
  const auto is_open_task = [&](uint64_t task) { return transfers_ && transfers_->task == task; };
  if (message.has_chunk()) return DisconnectWithError(Fail("it sent a chunk through the broker"));
  if (message.has_fetch() &&
      (!is_open_task(message.fetch().task()) || SendDownloadLink(message.fetch())))
    return;
  if (message.has_heartbeat() && transfers_)
    OnHeartbeat(message.heartbeat().received(), up.uploaded());
  if (message.has_answer()) {
    if (!is_open_task(message.answer().task()) || transfers_->answer_schema != nullptr) return;
    transfers_->model.reset();
    // If the tensors are missing or invalid, the session will not ask for them.
    if (const auto schema = native::FromProto(message.answer().tensors()); schema.ok())
      transfers_->answer_schema = *schema;
  }
  session_->OnMessage(*this, {message});
  // The upload to the store starts even if the server has no free slot, so clients do not wait for
  // each other.
  if (message.has_answer() && session_->WantsUpload(transfers_->task)) BeginUpload();
}

void MqttServerStream::OnHeartbeat(uint64_t downloaded, uint64_t uploaded) {
  ObjectTransfers& transfers = *transfers_;
  const bool is_fetching = transfers.download_requested &&
                           (transfers.model == nullptr || downloaded > transfers.downloaded);
  if (transfers.is_final && is_fetching && downloaded < transfers.model_bytes)
    context_.sink.OnStillFetching();
  if (is_fetching && downloaded <= transfers.model_bytes) {
    transfers.downloaded = std::max(transfers.downloaded, downloaded);
    transfers.download_progressed_at = Clock::now();
  }
  if (transfers.model != nullptr &&
      Clock::now() - transfers.download_progressed_at >= context_.stall_timeout) {
    return session_->OnStall(*this);
  }
  if (transfers.update_object == nullptr) return;
  const bool has_progressed = transfers.is_granted && uploaded > transfers.uploaded &&
                              uploaded <= transfers.update_object->upload.next().end;
  if (has_progressed) transfers.uploaded = uploaded;
  if (has_progressed || !transfers.is_granted) session_->OnProgress(*this);
}

// Returns false if the client needs no more bytes. The caller then passes the Fetch to the session.
bool MqttServerStream::SendDownloadLink(const v1::Fetch& fetch) {
  const GlobalModel model = session_->SourceOf(fetch);
  if (std::exchange(transfers_->patch, fetch.patch()) != fetch.patch()) {
    transfers_->download_requested = false;
    transfers_->model.reset();
    transfers_->downloaded = 0;
  }
  transfers_->model_bytes = model.values != nullptr ? native::WireSize(model.values->schema()) : 0;
  if (fetch.offset() >= transfers_->model_bytes) {
    transfers_->model.reset();
    transfers_->model_bytes = 0;
    return false;
  }
  if (std::exchange(transfers_->download_requested, true)) return true;
  context_.objects.UploadOnce(
      fetch.patch() > 0 ? "patch" : "model", model,
      [self = shared_from_this(), patch = fetch.patch(),
       stop = transfers_->stop.get_token()](const ModelObjectStore::UploadResult& object) {
        if (stop.stop_requested() || self->transfers_->patch != patch) return;
        if (!object.ok()) return self->OnTransferFailed(object.error());
        self->transfers_->model = *object;
        self->transfers_->download_progressed_at = Clock::now();
        v1::Down down;
        *down.mutable_download() = self->context_.objects.DownloadOf(**object);
        down.mutable_download()->set_task(self->transfers_->task);
        self->SendInOrder(std::move(down));
      });
  return true;
}

void MqttServerStream::BeginUpload() {
  const auto object = transfers_->answer_schema != nullptr
                          ? context_.objects.NewObject("update", transfers_->answer_schema)
                          : Fail("its answer has lost its tensors");
  if (!object.ok()) return DisconnectWithError(object.error());
  transfers_->update_object = *object;
  RunAsync([update_object =
                *object](const std::stop_token& stop) { return update_object->upload.Begin(stop); },
           &MqttServerStream::GrantNextPart);
}

void MqttServerStream::GrantNextPart() {
  const s3::Upload& upload = transfers_->update_object->upload;
  v1::Down down;
  v1::Grant& grant = *down.mutable_grant();
  grant.set_task(transfers_->task);
  *grant.mutable_link() = context_.objects.LinkFor(upload.NextAction());
  grant.set_header_bytes(transfers_->update_object->header_bytes);
  grant.set_begin(upload.next().begin);
  grant.set_end(upload.next().end);
  transfers_->is_granted = true;
  session_->OnProgress(*this);
  SendInOrder(std::move(down));
}

void MqttServerStream::OnStored(const v1::Stored& stored) {
  if (!transfers_ || transfers_->task != stored.task() ||
      !std::exchange(transfers_->is_granted, false))
    return;
  s3::Upload& upload = transfers_->update_object->upload;
  if (const Status added = upload.Add(stored.etag()); !added.ok())
    return DisconnectWithError(added.error());
  session_->OnProgress(*this);
  if (!upload.has_all_parts()) return GrantNextPart();
  const auto complete = [update_object = transfers_->update_object](const std::stop_token& stop) {
    return update_object->upload.Complete(stop);
  };
  RunAsync(complete, &MqttServerStream::OnUploadComplete);
}

void MqttServerStream::OnUploadComplete() {
  transfers_->is_ready_to_read = true;
  ReadUpdateIfReady();
}

// The session checks each chunk. It ignores the chunks once another stream has replaced this one.
void MqttServerStream::ReadUpdateIfReady() {
  if (!transfers_->has_slot || !std::exchange(transfers_->is_ready_to_read, false)) return;
  const auto read_update = [self = shared_from_this(), session = session_,
                            update_object = transfers_->update_object,
                            fetch = *transfers_->fetch](const std::stop_token& stop) -> Status {
    const auto forward = [&](v1::Chunk& chunk) {
      native::ClientFrame frame{.chunk_data = {{AsBytes(chunk.data())}}};
      v1::Chunk& header = *frame.message.mutable_chunk();
      header.set_task(chunk.task());
      header.set_offset(chunk.offset());
      header.set_checksum(chunk.checksum());
      session->OnMessage(*self, frame);  // The session is done with the data when this returns.
      return Status();
    };
    return self->context_.objects.Read(*update_object, fetch, forward, stop);
  };
  RunAsync(read_update, nullptr);
}

void MqttServerStream::RunAsync(std::function<Status(const std::stop_token&)> job,
                                void (MqttServerStream::*next)()) {
  const auto then = [self = shared_from_this(), next,
                     stop = transfers_->stop.get_token()](const Status& done) {
    if (stop.stop_requested()) return;
    if (!done.ok()) return self->OnTransferFailed(done.error());
    if (next != nullptr) std::invoke(next, *self);
  };
  context_.objects.RunAsync(transfers_->stop, std::move(job), then);
}

void MqttServerStream::DisconnectWithError(const Error& error) {
  LogWarning("cutting the stream from {}: {}", name_, error.message);
  Disconnect(error.message);
}

// The client is told what is wrong with an object. But an error about access to the store may name
// the server's profile or files, so that error goes only to the server's log.
void MqttServerStream::OnTransferFailed(const Error& error) {
  if (error.code == ErrorCode::kOther) return DisconnectWithError(error);
  LogWarning("cutting the stream from {}: {}", name_, error.message);
  Disconnect("a transfer between the server and the store failed");
}

void MqttServerStream::Disconnect(const std::string& reason) {
  if (session_ != nullptr) session_->OnDisconnect(*this);
  HangUp(CloseReason::kReconnect, reason);
}

void MqttServerStream::Refuse(const Error& error) {
  if (session_ == nullptr) return;
  LogWarning("turning {} away: {}", name_, error.message);
  session_->Close(error.message);
  HangUp(CloseReason::kRefused, error.message);
}

void MqttServerStream::SendInOrder(v1::Down down) {
  auto payloads = encoder_.Numbered(std::move(down), context_.limit);
  if (!payloads.ok()) return Refuse(payloads.error());
  for (std::string& payload : *payloads) context_.publish(std::move(payload));
}

void MqttServerStream::HangUp(CloseReason close_reason, const std::string& reason) {
  if (std::exchange(session_, nullptr) == nullptr) return;
  transfers_.reset();
  context_.publish(encoder_.Unnumbered(HangupFor(close_reason, reason)));
  context_.on_end(close_reason);
}

v1::Down HangupFor(CloseReason close_reason, const std::string& reason) {
  v1::Down down;
  down.mutable_hangup()->set_reason(native::ToText(reason));
  down.mutable_hangup()->set_refused(close_reason == CloseReason::kRefused);
  return down;
}

}  // namespace fedagg::mqtt

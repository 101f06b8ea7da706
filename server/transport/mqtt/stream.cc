#include "server/transport/mqtt/stream.h"

#include "core/log/log.h"
#include "core/text/text.h"
#include "proto/native/codec.h"

namespace fedagg::mqtt {

using native::CloseReason;

void Stream::Write(v1::ServerMessage message) {
  around_.loop.Post([self = shared_from_this(), message = std::move(message)]() mutable {
    self->OnWrite(std::move(message));
  });
}

void Stream::End(CloseReason ending, const std::string& reason) {
  around_.loop.Post([self = shared_from_this(), ending, reason] { self->HangUp(ending, reason); });
}

void Stream::OnWrite(v1::ServerMessage message) {
  const std::shared_ptr<native::Session> session = session_;
  if (session == nullptr) return;
  if (message.has_task() || message.has_receipt()) errand_.reset();
  if (message.has_task()) errand_.emplace(message.task());
  if (message.has_fetch()) {
    errand_->fetch = message.fetch();
  } else if (message.has_credit()) {
    errand_->has_room = true;
    CollectWhenDue();
  } else {
    v1::Down down;
    *down.mutable_message() = std::move(message);
    SendInOrder(std::move(down));
  }
  session->OnWritten(*this);
}

void Stream::OnEnvelope(v1::Up up) {
  if (up.has_gone()) return session_->OnDeath(*this);
  if (up.has_close()) {
    LogWarning("{} cut its stream: {}", name_, Truncate(up.close(), 500));
    errand_ && errand_->model != nullptr ? around_.depot.Doubt(errand_->model)
                                         : around_.depot.CheckKeys();
    return Cut("as it asked");
  }
  decoder_.Add(std::move(up));
  while (session_ != nullptr) {
    const auto taken = decoder_.Take();
    if (!taken.ok()) return Abandon(taken.error());
    const std::optional<v1::Up>& next = *taken;
    if (!next) return;
    next->has_stored() ? OnStored(next->stored()) : OnMessage(*next);
  }
}

void Stream::OnMessage(const v1::Up& up) {
  const v1::ClientMessage& message = up.message();
  const auto allows_anonymous = [&](uint64_t task) { return errand_ && errand_->task == task; };
  if (message.has_chunk()) return Abandon(Fail("it sent a chunk through the broker"));
  if (message.has_fetch() &&
      (!allows_anonymous(message.fetch().task()) || OfferLink(message.fetch())))
    return;
  if (message.has_heartbeat() && errand_)
    OnHeartbeat(message.heartbeat().received(), up.uploaded());
  if (message.has_answer()) {
    if (!allows_anonymous(message.answer().task()) || errand_->answer != nullptr) return;
    errand_->model.reset();
    // If there are none or they are bad, the session will not ask for them.
    if (const auto schema = native::FromProto(message.answer().tensors()); schema.ok())
      errand_->answer = *schema;
  }
  session_->OnMessage(*this, message);
  // The store has room even while we have none, so clients need not take turns to reach it.
  if (message.has_answer() && session_->WantsUpload(errand_->task)) BeginDeposit();
}

void Stream::OnHeartbeat(uint64_t downloaded, uint64_t uploaded) {
  TaskTransfers& errand = *errand_;
  const bool is_fetching =
      errand.has_asked && (errand.model == nullptr || downloaded > errand.downloaded);
  if (errand.is_final && is_fetching && downloaded < errand.size) around_.sink.OnStillFetching();
  if (is_fetching && downloaded <= errand.size) {
    errand.downloaded = std::max(errand.downloaded, downloaded);
    errand.download_moved = Clock::now();
  }
  if (errand.model != nullptr && Clock::now() - errand.download_moved >= around_.stall_timeout) {
    return session_->OnStall(*this);
  }
  if (errand.deposit == nullptr) return;
  const bool has_moved = errand.is_granted && uploaded > errand.uploaded &&
                         uploaded <= errand.deposit->upload.next().end;
  if (has_moved) errand.uploaded = uploaded;
  if (has_moved || !errand.is_granted) session_->OnProgress(*this);
}

// False if the client needs none, which is for the session to hear.
bool Stream::OfferLink(const v1::Fetch& fetch) {
  const GlobalModel model = session_->ModelOf(fetch.task());
  errand_->size = model.values != nullptr ? native::WireSize(model.values->schema()) : 0;
  if (fetch.offset() >= errand_->size) {
    errand_->model.reset();
    errand_->size = 0;
    return false;
  }
  if (std::exchange(errand_->has_asked, true)) return true;
  around_.depot.Shelve(model, [self = shared_from_this(), stop = errand_->stop.get_token()](
                                  const ModelObjectStore::UploadResult& parcel) {
    if (stop.stop_requested()) return;
    if (!parcel.ok()) return self->AbandonTransfer(parcel.error());
    self->errand_->model = *parcel;
    self->errand_->download_moved = Clock::now();
    v1::Down down;
    *down.mutable_download() = self->around_.depot.DownloadOf(**parcel);
    down.mutable_download()->set_task(self->errand_->task);
    self->SendInOrder(std::move(down));
  });
  return true;
}

void Stream::BeginDeposit() {
  const auto parcel = errand_->answer != nullptr
                          ? around_.depot.NewParcel("update", errand_->answer)
                          : Fail("its answer has lost its tensors");
  if (!parcel.ok()) return Abandon(parcel.error());
  errand_->deposit = *parcel;
  Carry([deposit = *parcel](const std::stop_token& stop) { return deposit->upload.Begin(stop); },
        &Stream::Grant);
}

void Stream::Grant() {
  const s3::Upload& upload = errand_->deposit->upload;
  v1::Down down;
  v1::Grant& grant = *down.mutable_grant();
  grant.set_task(errand_->task);
  *grant.mutable_link() = around_.depot.LinkFor(upload.NextAction());
  grant.set_header_bytes(errand_->deposit->header_bytes);
  grant.set_begin(upload.next().begin);
  grant.set_end(upload.next().end);
  errand_->is_granted = true;
  session_->OnProgress(*this);
  SendInOrder(std::move(down));
}

void Stream::OnStored(const v1::Stored& stored) {
  if (!errand_ || errand_->task != stored.task() || !std::exchange(errand_->is_granted, false))
    return;
  s3::Upload& upload = errand_->deposit->upload;
  if (const Status added = upload.Add(stored.etag()); !added.ok()) return Abandon(added.error());
  session_->OnProgress(*this);
  if (!upload.has_all_parts()) return Grant();
  const auto complete = [deposit = errand_->deposit](const std::stop_token& stop) {
    return deposit->upload.Complete(stop);
  };
  Carry(complete, &Stream::OnDeposited);
}

void Stream::OnDeposited() {
  errand_->is_collectable = true;
  CollectWhenDue();
}

// The session checks each chunk, and takes none once this stream is no longer its own.
void Stream::CollectWhenDue() {
  if (!errand_->has_room || !std::exchange(errand_->is_collectable, false)) return;
  const auto collect = [self = shared_from_this(), session = session_, deposit = errand_->deposit,
                        fetch = *errand_->fetch](const std::stop_token& stop) -> Status {
    const auto pass_on = [&](v1::Chunk& chunk) {
      v1::ClientMessage message;
      message.mutable_chunk()->Swap(&chunk);
      session->OnMessage(*self, message);
      message.mutable_chunk()->Swap(&chunk);  // Its memory serves again.
      return Status();
    };
    return self->around_.depot.Read(*deposit, fetch, pass_on, stop);
  };
  Carry(collect, nullptr);
}

void Stream::Carry(std::function<Status(const std::stop_token&)> job, void (Stream::*next)()) {
  const auto then = [self = shared_from_this(), next,
                     stop = errand_->stop.get_token()](const Status& done) {
    if (stop.stop_requested()) return;
    if (!done.ok()) return self->AbandonTransfer(done.error());
    if (next != nullptr) std::invoke(next, *self);
  };
  around_.depot.Carry(errand_->stop, std::move(job), then);
}

void Stream::Abandon(const Error& error) {
  LogWarning("cutting the stream from {}: {}", name_, error.message);
  Cut(error.message);
}

// The client is told what is wrong with an object. A failure to get into the store may name the
// server's profile or files, so its cause stays in our log.
void Stream::AbandonTransfer(const Error& error) {
  if (error.code == ErrorCode::kOther) return Abandon(error);
  LogWarning("cutting the stream from {}: {}", name_, error.message);
  Cut("a transfer between the server and the store failed");
}

void Stream::Cut(const std::string& reason) {
  if (session_ != nullptr) session_->OnCut(*this);
  HangUp(CloseReason::kDialAgain, reason);
}

void Stream::Refuse(const Error& error) {
  if (session_ == nullptr) return;
  LogWarning("turning {} away: {}", name_, error.message);
  session_->Close(error.message);
  HangUp(CloseReason::kRefused, error.message);
}

void Stream::SendInOrder(v1::Down down) {
  auto payloads = encoder_.Numbered(std::move(down), around_.limit);
  if (!payloads.ok()) return Refuse(payloads.error());
  for (std::string& payload : *payloads) around_.publish(std::move(payload));
}

void Stream::HangUp(CloseReason ending, const std::string& reason) {
  if (std::exchange(session_, nullptr) == nullptr) return;
  errand_.reset();
  around_.publish(encoder_.Unnumbered(HangupFor(ending, reason)));
  around_.on_end(ending);
}

v1::Down HangupFor(CloseReason ending, const std::string& reason) {
  v1::Down down;
  down.mutable_hangup()->set_reason(native::ToText(reason));
  down.mutable_hangup()->set_refused(ending == CloseReason::kRefused);
  return down;
}

}  // namespace fedagg::mqtt

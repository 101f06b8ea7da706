#include "server/transport/native/session.h"

#include <algorithm>
#include <utility>

#include "core/log/log.h"
#include "core/text/units.h"
#include "proto/native/codec.h"

namespace fedagg::native {
namespace {

using Stage = TaskTransfer::Stage;

// How long a session with no open task waits for its client to reconnect. The wait is short,
// because there is no work to save, and the client might be selected while it is away.
constexpr Duration kReconnectGrace = std::chrono::seconds(2);

// Without byte counters, the server cannot see that a client is slowly reading the chunks before a
// waiting write. So that write gets this many stall timeouts.
constexpr int kWriteTimeoutsWithoutCounters = 10;

}  // namespace

bool Session::Attach(std::shared_ptr<ServerStream> stream, const std::string& peer) {
  const Lock lock(mutex_);
  if (ended_) return false;
  CloseStream(CloseReason::kReconnect, "a newer stream took over");
  stream_ = std::move(stream);
  // The client may have reconnected to give up on a large chunk. It needs time for a small one.
  if (transfer_ && chunk_sizer_.allows_large_chunks()) transfer_->OnTraffic(Clock::now());
  chunk_sizer_ = ChunkSizer(context_.stall_timeout);
  peer_ = peer;
  got_last_will_ = false;
  last_received_ = Clock::now();
  traffic_watch_ =
      TrafficWatch(*stream_, context_.stall_timeout / kHeartbeatsPerStall, last_received_);
  v1::Welcome& welcome = *outbox_.emplace_back().mutable_welcome();
  welcome.set_resumed(connection_.has_value());
  welcome.set_stall_milliseconds(
      std::chrono::ceil<std::chrono::milliseconds>(context_.stall_timeout).count());
  if (!connection_)
    connection_ = context_.sink.OnJoined(shared_from_this(), {peer, name_, credential_, masking_});
  if (transfer_) transfer_->Restart();
  SendNext();
  return true;
}

void Session::OnMessage(const ServerStream& stream, const ClientFrame& frame) {
  Lock lock(mutex_);
  if (&stream != stream_.get()) return;
  last_received_ = Clock::now();
  context_.sink.OnMessage(Direction::kReceived, frame.EncodedSize());
  if (frame.message.has_goodbye()) return End(CloseReason::kDone, "it said goodbye");
  if (const Status handled = Handle(frame, last_received_); !handled.ok()) {
    LogWarning("cutting the stream from {}: {}", name_.empty() ? peer_ : name_,
               handled.error().message);
    CloseStream(CloseReason::kReconnect, handled.error().message);
  }
  DeliverAndSend(lock);
}

// A message about any task but the open one is late, and is ignored.
Status Session::Handle(const ClientFrame& frame, TimePoint now) {
  if (!transfer_) return {};
  const v1::ClientMessage& message = frame.message;
  const uint64_t task = transfer_->id();
  if (message.has_heartbeat()) transfer_->OnHeartbeat(message.heartbeat(), now);
  if (message.has_fetch() && message.fetch().task() == task) {
    v1::Fetch fetch = message.fetch();
    chunk_sizer_.OnFetch(fetch, now);
    fetch.set_large_chunks(allows_large_chunks());
    return transfer_->OnFetch(fetch, now);
  }
  if (message.has_chunk() && message.chunk().task() == task) {
    return transfer_->OnChunk(message.chunk(), frame.chunk_data.rope(), now);
  }
  if (message.has_answer() && message.answer().task() == task) {
    const bool first = transfer_->stage() == Stage::kUnanswered;
    transfer_->OnAnswer(message.answer(), now);
    if (first && transfer_->stage() == Stage::kAwaitingSlot) ReserveSlot(now);
  }
  return {};
}

void Session::ReserveSlot(TimePoint now) {
  context_.upload_worker.Post([self = shared_from_this(), task = transfer_->id(), now] {
    const auto is_still_open = [&] { return self->transfer_ && self->transfer_->id() == task; };
    Lock lock(self->mutex_);
    if (!is_still_open()) return;
    const std::shared_ptr<const UploadSink> sink = self->transfer_->sink();
    lock.unlock();
    auto slot = sink->Reserve(now);
    lock.lock();
    if (!is_still_open()) return;
    self->transfer_->OnSlotReserved(std::move(slot), Clock::now());
    self->DeliverAndSend(lock);
  });
}

void Session::OnWritten(const ServerStream& stream) {
  const Lock lock(mutex_);
  if (&stream != stream_.get()) return;
  writing_ = false;
  SendNext();
}

void Session::OnDisconnect(const ServerStream& stream) {
  const Lock lock(mutex_);
  if (&stream == stream_.get()) CloseStream(CloseReason::kReconnect, "the stream was cut");
}

void Session::OnLastWill(const ServerStream& stream) {
  const Lock lock(mutex_);
  if (&stream != stream_.get()) return;
  CloseStream(CloseReason::kReconnect, "it was thought to be dead");
  got_last_will_ = true;
}

GlobalModel Session::SourceOf(const v1::Fetch& fetch) {
  const Lock lock(mutex_);
  return transfer_ && transfer_->id() == fetch.task() ? transfer_->SourceOf(fetch) : GlobalModel{};
}

bool Session::WantsUpload(uint64_t task) {
  const Lock lock(mutex_);
  if (!transfer_ || transfer_->id() != task) return false;
  return transfer_->stage() == Stage::kAwaitingSlot || transfer_->stage() == Stage::kUploading;
}

void Session::OnProgress(const ServerStream& stream) {
  const Lock lock(mutex_);
  if (&stream == stream_.get() && transfer_) transfer_->OnProgress(Clock::now());
}

void Session::OnStall(const ServerStream& stream) {
  const Lock lock(mutex_);
  if (&stream == stream_.get())
    End(CloseReason::kReconnect, NoProgress("download", context_.stall_timeout).message);
}

bool Session::Tick(TimePoint now) {
  Lock lock(mutex_);
  if (ended_ || delivering_) return !ended_;
  CountTrafficAsProgress(now);
  const Duration limit = context_.stall_timeout;
  const bool idle = !transfer_ || transfer_->kind() == v1::Task::PROPERTIES;
  if (got_last_will_ && now - disconnected_at_ >= kReconnectGrace) {
    End(CloseReason::kReconnect, "its last will came, and it did not come back");
  } else if (stream_ == nullptr && (now - last_received_ >= limit ||
                                    (idle && now - disconnected_at_ >= kReconnectGrace))) {
    End(CloseReason::kReconnect, "the connection closed, and it did not come back");
  } else if (now - last_received_ >= limit) {
    End(CloseReason::kReconnect,
        "it was silent for the --stall-timeout of " + FormatDuration(limit));
  } else if (auto stall = transfer_ ? transfer_->CheckStall(now, limit) : std::nullopt) {
    End(CloseReason::kReconnect, stall->message);
  } else if (IsWriteStalled(now)) {
    End(CloseReason::kReconnect,
        "it read nothing for the --stall-timeout of " + FormatDuration(limit));
  } else if (HasUploadStopped(now)) {
    CloseStream(CloseReason::kReconnect, "this client's upload stopped arriving");
  } else if (stream_ != nullptr && !writing_ &&
             now - last_written_ >= limit / kHeartbeatsPerStall) {
    outbox_.emplace_back().mutable_heartbeat();
    SendNext();
  }
  if (transfer_ && transfer_->is_fetching_final_model()) context_.sink.OnStillFetching();
  return !ended_;
}

void Session::CountTrafficAsProgress(TimePoint now) {
  if (stream_ == nullptr) return;
  const auto [received, delivered] = traffic_watch_.Poll(*stream_, now);
  if (received) last_received_ = std::max(last_received_, *received);
  if (delivered && writing_) last_written_ = std::max(last_written_, *delivered);
  // A link that is too slow for small chunks has stalled, even if bytes are moving.
  if (!transfer_ || !allows_large_chunks()) return;
  if (received && is_uploading()) transfer_->OnTraffic(*received);
  if (delivered && transfer_->is_downloading()) transfer_->OnTraffic(*delivered);
}

// A stalled write may be a chunk of an earlier task, which keeps that task's model in memory.
bool Session::IsWriteStalled(TimePoint now) const {
  if (!writing_ || (transfer_ && transfer_->is_downloading())) return false;
  const int timeouts = traffic_watch_.has_counters() ? 1 : kWriteTimeoutsWithoutCounters;
  return now - last_written_ >= timeouts * context_.stall_timeout;
}

// A proxy may lose the client's bytes while the server's heartbeats still reach the client. The
// client then sees no reason to reconnect.
bool Session::HasUploadStopped(TimePoint now) const {
  return stream_ != nullptr && is_uploading() && traffic_watch_.has_counters() &&
         now - last_received_ >= context_.stall_timeout / 2;
}

// If the link becomes slow, only the byte counters show that a large chunk is still moving.
bool Session::allows_large_chunks() const {
  return chunk_sizer_.allows_large_chunks() && traffic_watch_.has_counters();
}

void Session::SendTask(Task task) {
  const Lock lock(mutex_);
  if (!ended_) SetTransfer(TaskTransfer(std::move(task)));
}

void Session::SendRunEnd(Result<GlobalModel> ending) {
  const Lock lock(mutex_);
  if (!ended_) SetTransfer(TaskTransfer(std::move(ending)));
}

void Session::Suspend() {
  const Lock lock(mutex_);
  End(CloseReason::kReconnect, "the server is stopping");
}

void Session::Close(const std::string& reason) {
  const Lock lock(mutex_);
  End(CloseReason::kRefused, reason);
}

void Session::DeliverAndSend(Lock& lock) {
  if (transfer_ && transfer_->stage() == Stage::kComplete) Deliver(lock);
  UpdateUploadCount();
  SendNext();
}

void Session::Deliver(Lock& lock) {
  TaskTransfer transfer = *std::exchange(transfer_, std::nullopt);
  const TimePoint answered_at = transfer.answered_at();
  delivering_ = true;
  lock.unlock();
  Reply reply = std::move(transfer).TakeReply();
  lock.lock();
  delivering_ = false;
  // The time that the server spent on checking the update does not count as the client's silence.
  last_received_ = Clock::now();
  reply.fetch = last_received_ - answered_at;
  if (ended_) return;

  v1::Receipt& receipt = *outbox_.emplace_back().mutable_receipt();
  receipt.set_task(static_cast<uint64_t>(reply.task));
  if (const auto* error = std::get_if<Error>(&reply.answer))
    receipt.set_refusal(ToText(error->message));
  context_.sink.OnReply(*connection_, std::move(reply));
}

void Session::SendNext() {
  if (stream_ == nullptr || writing_) return;
  std::optional<ServerFrame> frame;
  if (!outbox_.empty()) {
    frame = {std::move(outbox_.front())};
    outbox_.pop_front();
  } else if (transfer_) {
    const size_t share = context_.window_bytes / std::max<size_t>(context_.active_uploads, 1);
    frame = transfer_->Next(std::max(share, kChunkBytes), allows_large_chunks());
  }
  if (!frame) return;
  writing_ = true;
  last_written_ = Clock::now();
  context_.sink.OnMessage(Direction::kSent, frame->EncodedSize());
  stream_->Write(*std::move(frame));
}

void Session::SetTransfer(std::optional<TaskTransfer> transfer) {
  transfer_ = std::move(transfer);
  UpdateUploadCount();
  SendNext();
}

void Session::UpdateUploadCount() {
  const bool uploading = is_uploading();
  if (std::exchange(is_counted_as_upload_, uploading) == uploading) return;
  if (uploading) {
    ++context_.active_uploads;
  } else {
    --context_.active_uploads;
  }
}

void Session::CloseStream(CloseReason close_reason, const std::string& reason) {
  if (stream_ != nullptr) std::exchange(stream_, nullptr)->End(close_reason, reason);
  writing_ = false;
  outbox_.clear();
  disconnected_at_ = Clock::now();
}

void Session::End(CloseReason close_reason, const std::string& reason) {
  if (std::exchange(ended_, true)) return;
  CloseStream(close_reason, reason);
  SetTransfer(std::nullopt);
  context_.sink.OnLeft(
      {*connection_, reason, /*will_reconnect=*/close_reason == CloseReason::kReconnect});
}

}  // namespace fedagg::native

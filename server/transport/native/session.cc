#include "server/transport/native/session.h"

#include <algorithm>
#include <utility>

#include "core/log/log.h"
#include "core/text/units.h"
#include "proto/native/codec.h"

namespace fedagg::native {
namespace {

using Stage = TaskTransfer::Stage;

// With no task open there is nothing to save, and the client might be chosen while it is away.
constexpr Duration kIdleGrace = std::chrono::seconds(2);

}  // namespace

bool Session::Attach(std::shared_ptr<ServerStream> pipe, const std::string& peer) {
  const Lock lock(mutex_);
  if (over_) return false;
  Drop(CloseReason::kDialAgain, "a newer stream took over");
  pipe_ = std::move(pipe);
  peer_ = peer;
  thought_dead_ = false;
  heard_ = Clock::now();
  v1::Welcome& welcome = *outbox_.emplace_back().mutable_welcome();
  welcome.set_resumed(connection_.has_value());
  welcome.set_stall_milliseconds(
      std::chrono::ceil<std::chrono::milliseconds>(commons_.stall_timeout).count());
  if (!connection_) connection_ = commons_.sink.OnJoined(shared_from_this(), {peer, name_});
  if (exchange_) exchange_->Restart();
  Pump();
  return true;
}

void Session::OnMessage(const ServerStream& pipe, const v1::ClientMessage& message) {
  Lock lock(mutex_);
  if (&pipe != pipe_.get()) return;
  heard_ = Clock::now();
  commons_.sink.OnMessage(Direction::kReceived, message.ByteSizeLong());
  if (message.has_goodbye()) return End(CloseReason::kDone, "it said goodbye");
  if (const Status handled = Handle(message, heard_); !handled.ok()) {
    LogWarning("cutting the stream from {}: {}", name_.empty() ? peer_ : name_,
               handled.error().message);
    Drop(CloseReason::kDialAgain, handled.error().message);
  }
  Settle(lock);
}

// Messages about any other task are late, and do nothing.
Status Session::Handle(const v1::ClientMessage& message, TimePoint now) {
  if (!exchange_) return {};
  const uint64_t task = exchange_->id();
  if (message.has_heartbeat()) exchange_->OnHeartbeat(message.heartbeat(), now);
  if (message.has_fetch() && message.fetch().task() == task) {
    return exchange_->OnFetch(message.fetch(), now);
  }
  if (message.has_chunk() && message.chunk().task() == task) {
    return exchange_->OnChunk(message.chunk(), now);
  }
  if (message.has_answer() && message.answer().task() == task) {
    const bool first = exchange_->stage() == Stage::kUnanswered;
    exchange_->OnAnswer(message.answer(), now);
    if (first && exchange_->stage() == Stage::kAwaitingRoom) AskForRoom(now);
  }
  return {};
}

void Session::AskForRoom(TimePoint now) {
  commons_.usher.Post([self = shared_from_this(), task = exchange_->id(), now] {
    const auto wanted = [&] { return self->exchange_ && self->exchange_->id() == task; };
    Lock lock(self->mutex_);
    if (!wanted()) return;
    const std::shared_ptr<const UploadSink> sink = self->exchange_->sink();
    lock.unlock();
    auto room = sink->Reserve(now);
    lock.lock();
    if (!wanted()) return;
    self->exchange_->OnRoom(std::move(room), Clock::now());
    self->Settle(lock);
  });
}

void Session::OnWritten(const ServerStream& pipe) {
  const Lock lock(mutex_);
  if (&pipe != pipe_.get()) return;
  writing_ = false;
  Pump();
}

void Session::OnCut(const ServerStream& pipe) {
  const Lock lock(mutex_);
  if (&pipe == pipe_.get()) Drop(CloseReason::kDialAgain, "the stream was cut");
}

void Session::OnDeath(const ServerStream& pipe) {
  const Lock lock(mutex_);
  if (&pipe != pipe_.get()) return;
  Drop(CloseReason::kDialAgain, "it was thought to be dead");
  thought_dead_ = true;
}

GlobalModel Session::ModelOf(uint64_t task) {
  const Lock lock(mutex_);
  return exchange_ && exchange_->id() == task ? exchange_->model() : GlobalModel{};
}

bool Session::WantsUpload(uint64_t task) {
  const Lock lock(mutex_);
  if (!exchange_ || exchange_->id() != task) return false;
  return exchange_->stage() == Stage::kAwaitingRoom || exchange_->stage() == Stage::kUploading;
}

void Session::OnProgress(const ServerStream& pipe) {
  const Lock lock(mutex_);
  if (&pipe == pipe_.get() && exchange_) exchange_->OnProgress(Clock::now());
}

void Session::OnStall(const ServerStream& pipe) {
  const Lock lock(mutex_);
  if (&pipe == pipe_.get())
    End(CloseReason::kDialAgain, NoProgress("download", commons_.stall_timeout).message);
}

bool Session::Tick(TimePoint now) {
  Lock lock(mutex_);
  if (over_ || delivering_) return !over_;
  const Duration limit = commons_.stall_timeout;
  const bool idle = !exchange_ || exchange_->kind() == v1::Task::PROPERTIES;
  if (thought_dead_ && now - cut_ >= kIdleGrace) {
    End(CloseReason::kDialAgain, "its last will came, and it did not come back");
  } else if (pipe_ == nullptr && (now - heard_ >= limit || (idle && now - cut_ >= kIdleGrace))) {
    End(CloseReason::kDialAgain, "the connection closed, and it did not come back");
  } else if (now - heard_ >= limit) {
    End(CloseReason::kDialAgain,
        "it was silent for the --stall-timeout of " + FormatDuration(limit));
  } else if (auto stall = exchange_ ? exchange_->Stalled(now, limit) : std::nullopt) {
    End(CloseReason::kDialAgain, stall->message);
  } else if (pipe_ != nullptr && !writing_ && now - written_ >= limit / kHeartbeatsPerStall) {
    outbox_.emplace_back().mutable_heartbeat();
    Pump();
  }
  if (exchange_ && exchange_->is_fetching_final_model()) commons_.sink.OnStillFetching();
  return !over_;
}

void Session::SendTask(Task instruction) {
  const Lock lock(mutex_);
  if (!over_) Begin(TaskTransfer(std::move(instruction)));
}

void Session::SendRunEnd(Result<GlobalModel> ending) {
  const Lock lock(mutex_);
  if (!over_) Begin(TaskTransfer(std::move(ending)));
}

void Session::Suspend() {
  const Lock lock(mutex_);
  End(CloseReason::kDialAgain, "the server is stopping");
}

void Session::Close(const std::string& reason) {
  const Lock lock(mutex_);
  End(CloseReason::kRefused, reason);
}

void Session::Settle(Lock& lock) {
  if (exchange_ && exchange_->stage() == Stage::kComplete) Deliver(lock);
  CountUpload();
  Pump();
}

void Session::Deliver(Lock& lock) {
  TaskTransfer exchange = *std::exchange(exchange_, std::nullopt);
  const TimePoint answered = exchange.answered();
  delivering_ = true;
  lock.unlock();
  Reply reply = std::move(exchange).TakeReply();
  lock.lock();
  delivering_ = false;
  heard_ = Clock::now();  // We were not listening.
  reply.fetch = heard_ - answered;
  if (over_) return;

  v1::Receipt& receipt = *outbox_.emplace_back().mutable_receipt();
  receipt.set_task(static_cast<uint64_t>(reply.task));
  if (const auto* error = std::get_if<Error>(&reply.answer))
    receipt.set_refusal(ToText(error->message));
  commons_.sink.OnReply(*connection_, std::move(reply));
}

void Session::Pump() {
  if (pipe_ == nullptr || writing_) return;
  v1::ServerMessage message;
  if (outbox_.empty()) {
    const size_t share = commons_.window_bytes / std::max<size_t>(commons_.uploads, 1);
    if (!exchange_ || !exchange_->Next(std::max(share, kChunkBytes), message)) return;
  } else {
    message = std::move(outbox_.front());
    outbox_.pop_front();
  }
  writing_ = true;
  written_ = Clock::now();
  commons_.sink.OnMessage(Direction::kSent, message.ByteSizeLong());
  pipe_->Write(std::move(message));
}

void Session::Begin(std::optional<TaskTransfer> exchange) {
  exchange_ = std::move(exchange);
  CountUpload();
  Pump();
}

void Session::CountUpload() {
  const bool uploading = exchange_ && exchange_->stage() == Stage::kUploading;
  if (std::exchange(counted_, uploading) == uploading) return;
  uploading ? ++commons_.uploads : --commons_.uploads;
}

void Session::Drop(CloseReason ending, const std::string& reason) {
  if (pipe_ != nullptr) std::exchange(pipe_, nullptr)->End(ending, reason);
  writing_ = false;
  outbox_.clear();
  cut_ = Clock::now();
}

void Session::End(CloseReason ending, const std::string& reason) {
  if (std::exchange(over_, true)) return;
  Drop(ending, reason);
  Begin(std::nullopt);
  commons_.sink.OnLeft({*connection_, reason, /*redials=*/ending == CloseReason::kDialAgain});
}

}  // namespace fedagg::native

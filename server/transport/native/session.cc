#include "server/transport/native/session.h"

#include <algorithm>
#include <utility>

#include "core/base/log.h"
#include "core/base/units.h"
#include "proto/native/codec.h"

namespace fedagg::native {
namespace {

using Stage = Exchange::Stage;

// With no task open there is nothing to save, and the client might be chosen while it is away.
constexpr Duration kIdleGrace = std::chrono::seconds(2);

// A client keeps its name even if it can tell nothing else about itself.
void Name(Answer& properties, const std::string& name) {
  if (const auto* error = std::get_if<Error>(&properties)) {
    LogWarning("no properties from {}: {}", name, error->message);
  }
  if (!std::holds_alternative<Report>(properties)) properties = Report{};
  std::get<Report>(properties).values["name"] = name;
}

}  // namespace

bool Session::Attach(std::shared_ptr<Pipe> pipe, const std::string& peer) {
  const Lock lock(mutex_);
  if (over_) return false;
  Drop(Ending::kDialAgain, "a newer stream took over");
  pipe_ = std::move(pipe);
  peer_ = peer;
  thought_dead_ = false;
  heard_ = Clock::now();
  v1::Welcome& welcome = *outbox_.emplace_back().mutable_welcome();
  welcome.set_resumed(connection_.has_value());
  welcome.set_stall_milliseconds(
      std::chrono::ceil<std::chrono::milliseconds>(commons_.stall_timeout).count());
  if (!connection_) connection_ = commons_.sink.OnJoined(shared_from_this(), peer);
  if (exchange_) exchange_->Restart();
  Pump();
  return true;
}

void Session::OnMessage(const Pipe& pipe, const v1::ClientMessage& message) {
  Lock lock(mutex_);
  if (&pipe != pipe_.get()) return;
  heard_ = Clock::now();
  commons_.sink.OnMessage(Direction::kReceived, message.ByteSizeLong());
  if (message.has_goodbye()) return End(Ending::kDone, "it said goodbye");
  if (const Status handled = Handle(message, heard_); !handled.ok()) {
    LogWarning("cutting the stream from {}: {}", name_.empty() ? peer_ : name_,
               handled.error().message);
    Drop(Ending::kDialAgain, handled.error().message);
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

void Session::OnWritten(const Pipe& pipe) {
  const Lock lock(mutex_);
  if (&pipe != pipe_.get()) return;
  writing_ = false;
  Pump();
}

void Session::OnCut(const Pipe& pipe) {
  const Lock lock(mutex_);
  if (&pipe == pipe_.get()) Drop(Ending::kDialAgain, "the stream was cut");
}

void Session::OnDeath(const Pipe& pipe) {
  const Lock lock(mutex_);
  if (&pipe != pipe_.get()) return;
  Drop(Ending::kDialAgain, "it was thought to be dead");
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

void Session::OnProgress(const Pipe& pipe) {
  const Lock lock(mutex_);
  if (&pipe == pipe_.get() && exchange_) exchange_->OnProgress(Clock::now());
}

void Session::OnStall(const Pipe& pipe) {
  const Lock lock(mutex_);
  if (&pipe == pipe_.get())
    End(Ending::kDialAgain, NoProgress("download", commons_.stall_timeout).message);
}

bool Session::Tick(TimePoint now) {
  Lock lock(mutex_);
  if (over_ || delivering_) return !over_;
  const Duration limit = commons_.stall_timeout;
  const bool idle = !exchange_ || exchange_->kind() == v1::Task::PROPERTIES;
  if (thought_dead_ && now - cut_ >= kIdleGrace) {
    End(Ending::kDialAgain, "its last will came, and it did not come back");
  } else if (pipe_ == nullptr && (now - heard_ >= limit || (idle && now - cut_ >= kIdleGrace))) {
    End(Ending::kDialAgain, "the connection closed, and it did not come back");
  } else if (now - heard_ >= limit) {
    End(Ending::kDialAgain, "it was silent for the --stall-timeout of " + FormatDuration(limit));
  } else if (auto stall = exchange_ ? exchange_->Stalled(now, limit) : std::nullopt) {
    End(Ending::kDialAgain, stall->message);
  } else if (pipe_ != nullptr && !writing_ && now - written_ >= limit / kHeartbeatsPerStall) {
    outbox_.emplace_back().mutable_heartbeat();
    Pump();
  }
  if (exchange_ && exchange_->is_fetching_final_model()) commons_.sink.OnStillFetching();
  return !over_;
}

void Session::Offer(Instruction instruction) {
  const Lock lock(mutex_);
  if (!over_) Begin(Exchange(std::move(instruction)));
}

void Session::Dismiss(Result<GlobalModel> ending) {
  const Lock lock(mutex_);
  if (!over_) Begin(Exchange(std::move(ending)));
}

void Session::Suspend() {
  const Lock lock(mutex_);
  End(Ending::kDialAgain, "the server is stopping");
}

void Session::Close(const std::string& reason) {
  const Lock lock(mutex_);
  End(Ending::kRefused, reason);
}

void Session::Settle(Lock& lock) {
  if (exchange_ && exchange_->stage() == Stage::kComplete) Deliver(lock);
  CountUpload();
  Pump();
}

void Session::Deliver(Lock& lock) {
  Exchange exchange = *std::exchange(exchange_, std::nullopt);
  const bool properties = exchange.kind() == v1::Task::PROPERTIES;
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
  if (properties && !name_.empty()) Name(reply.answer, name_);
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

void Session::Begin(std::optional<Exchange> exchange) {
  exchange_ = std::move(exchange);
  CountUpload();
  Pump();
}

void Session::CountUpload() {
  const bool uploading = exchange_ && exchange_->stage() == Stage::kUploading;
  if (std::exchange(counted_, uploading) == uploading) return;
  uploading ? ++commons_.uploads : --commons_.uploads;
}

void Session::Drop(Ending ending, const std::string& reason) {
  if (pipe_ != nullptr) std::exchange(pipe_, nullptr)->End(ending, reason);
  writing_ = false;
  outbox_.clear();
  cut_ = Clock::now();
}

void Session::End(Ending ending, const std::string& reason) {
  if (std::exchange(over_, true)) return;
  Drop(ending, reason);
  Begin(std::nullopt);
  commons_.sink.OnLeft({*connection_, reason, /*redials=*/ending == Ending::kDialAgain});
}

}  // namespace fedagg::native

#include "server/transport/flower/flower_stream.h"

#include <utility>

#include "core/text/units.h"
#include "proto/flower/tensors.h"
#include "proto/grpc_buffer.h"
#include "server/transport/flower/authentication.h"
#include "server/transport/flower/encoder.h"
#include "server/transport/flower/translate.h"

namespace fedagg::flower {
namespace {

constexpr size_t kUnauthenticatedStreamsPerHandshake = 4;

// How long a gRPC thread waits for an update slot. It is enough for the previous update to be
// aggregated, and too short for other streams to notice.
constexpr Duration kBriefWait = std::chrono::milliseconds(100);

}  // namespace

FlowerStream::FlowerStream(SharedState& shared, grpc::CallbackServerContext& call)
    : shared_(shared),
      context_(shared.context),
      call_(call),
      peer_(context_.acceptor, call),
      max_message_bytes_(context_.limits.max_message_bytes),
      reads_(shared.limiter ? &*shared.limiter : nullptr, context_.limits),
      watchdog_(peer_, context_.limits.budget) {}

Reactor* FlowerStream::Start() {
  const std::lock_guard lock(mutex_);
  ++shared_.unauthenticated_streams;
  watchdog_.ExpectAnswer();
  if (context_.authenticator.allows_anonymous()) {
    Join(/*name=*/"", /*credential=*/"");
  } else if (shared_.unauthenticated_streams >
             kUnauthenticatedStreamsPerHandshake * context_.acceptor.limits().max_handshakes) {
    End({grpc::RESOURCE_EXHAUSTED, "too many streams have not authenticated"});
  } else {
    open_task_ = Task{.kind = TaskKind::kProperties};
    Write(Serialize(*open_task_));
  }
  if (open_task_ || MayReadBetweenTasks()) Read();
  return this;
}

void FlowerStream::Tick() {
  const std::lock_guard lock(mutex_);
  if (done_ || !connection_) return;
  if (!open_task_ && outbox_.empty()) {
    CheckBetweenTasks();
  } else {
    CheckTransfer();
  }
}

Status FlowerStream::CheckFits(const SealedModel& model) const {
  return CheckModelFits(model, max_message_bytes_);
}

Encoder FlowerStream::encoder() const { return Encode; }

void FlowerStream::SendTask(Task task) {
  const std::lock_guard lock(mutex_);
  if (finished_) return;
  if (task.kind == TaskKind::kProperties && properties_) {
    return context_.sink.OnReply(*connection_, {task.id, *std::exchange(properties_, {})});
  }
  watchdog_.ExpectAnswer();
  Write(Serialize(task));
  task.model = {};  // A straggler must not keep an old model in memory.
  task.encoding = {};
  open_task_ = std::move(task);
  reads_.OnTaskSent(*open_task_);
  if (!reads_.NeedsPermit(*open_task_)) Read();
}

void FlowerStream::SendRunEnd(Result<GlobalModel> /*ending*/) {
  const std::lock_guard lock(mutex_);
  if (finished_) return;
  sent_run_end_ = true;
  Write(Serialize(StopMessage()));
  Read();
}

void FlowerStream::Close(const std::string& reason) {
  const std::lock_guard lock(mutex_);
  End({grpc::ABORTED, reason});
}

void FlowerStream::OnReadDone(bool ok) {
  std::unique_lock lock(mutex_);
  if (!ok) return End(grpc::Status::OK);
  const TimePoint arrived = Clock::now();
  context_.sink.OnMessage(Direction::kReceived, incoming_.Length());
  std::optional<Task> task = std::exchange(open_task_, std::nullopt);
  if (!task && sent_run_end_) {
    reading_ = false;
    return Read();
  }
  if (!task || !watchdog_.AcceptAnswer(incoming_.Length(), connection_.has_value())) {
    return EndForUnaskedMessage();
  }
  lock.unlock();
  // Decoding on gRPC's thread slows gRPC's reading, so that whole messages do not pile up.
  if (task->target.store == nullptr || task->target.store->AwaitFreeSlot(kBriefWait)) {
    return Deliver(*task, arrived);
  }
  shared_.upload_worker.Post([self = shared_from_this(), task = *std::move(task), arrived] {
    self->Deliver(task, arrived);
  });
}

void FlowerStream::OnWriteDone(bool ok) {
  const std::lock_guard lock(mutex_);
  outbox_.pop_front();
  if (!ok || finished_) return outbox_.clear();
  if (!outbox_.empty()) return StartWrite(&outbox_.front());
  watchdog_.OnDownloadEnded();
  if (open_task_ && reads_.NeedsPermit(*open_task_) && !reading_) RequestPermit();
}

void FlowerStream::OnCancel() {
  const std::lock_guard lock(mutex_);
  cancelled_ = true;
  if (!reading_) End(grpc::Status::OK);
}

// This is the last call that gRPC makes. All its other calls have returned.
void FlowerStream::OnDone() {
  const std::shared_ptr<FlowerStream> keep_alive = shared_from_this();
  shared_.streams.Remove(keep_alive);
  const std::lock_guard lock(mutex_);
  done_ = true;
  authenticated_.reset();
  reads_.Release();
  if (connection_) {
    context_.sink.OnLeft({*connection_, close_reason_.empty() ? WhyClosed() : close_reason_});
  } else {
    --shared_.unauthenticated_streams;
  }
}

void FlowerStream::Deliver(const Task& task, TimePoint arrived) {
  std::optional<Reply> reply = Decode(task, arrived);
  const std::lock_guard lock(mutex_);
  reads_.Release();
  reading_ = false;
  if (finished_) return;
  if (!reply) return EndForUnaskedMessage();
  reply->fetch = Clock::now() - arrived;
  if (connection_) {
    context_.sink.OnReply(*connection_, *std::move(reply));
  } else {
    AuthenticateAndJoin(std::move(reply->answer));
  }
  if (cancelled_ || MayReadBetweenTasks()) Read();
}

std::optional<Reply> FlowerStream::Decode(const Task& task, TimePoint arrived) {
  const std::optional<SharedBytes> message = FromGrpcBuffer(incoming_);
  incoming_.Clear();
  if (!message) return Reply{task.id, Fail("the message could not be read")};
  return ToReply(message->rope(), task, max_message_bytes_, arrived);
}

void FlowerStream::AuthenticateAndJoin(Answer properties) {
  const Result<Identity> identity =
      AuthenticateByProperties(context_.authenticator, peer_.credentials(), properties);
  if (!identity.ok()) return End(peer_.Reject(identity.error()));
  properties_ = std::move(properties);
  Join(context_.authenticator.Watch(*identity, weak_from_this()), identity->credential());
}

void FlowerStream::Join(const std::string& name, const std::string& credential) {
  --shared_.unauthenticated_streams;
  authenticated_ = peer_.MarkAuthenticated();
  connection_ = context_.sink.OnJoined(shared_from_this(), {peer_.address(), name, credential});
}

void FlowerStream::CheckBetweenTasks() {
  const Watchdog::Arriving arriving = watchdog_.CheckBetweenTasks();
  if (arriving == Watchdog::Arriving::kTooMuch) return EndForUnaskedMessage();
  if (arriving == Watchdog::Arriving::kSomething) Read();
}

void FlowerStream::CheckTransfer() {
  const std::optional<Traffic> traffic = peer_.ReadTraffic();
  if (!traffic) return;
  // A client that hangs in its fit must not keep other answers unread, so its permit expires. The
  // read cannot be cancelled, so its message will be outside the memory budget.
  if (reads_.AgePermit(kWatchInterval) && !watchdog_.IsOwnUpload(*traffic)) reads_.Release();

  const auto violation =
      watchdog_.CheckTransfer(*traffic, reading_, reads_.RequiredPace(open_task_));
  if (!violation) return;
  End(violation->status);
  // gRPC would send the status only after the message that is stuck.
  if (!violation->is_stuck_download) return;
  if (peer_.IsShared()) {
    call_.TryCancel();
  } else {
    peer_.Disconnect();
  }
}

bool FlowerStream::MayReadBetweenTasks() const {
  return reads_.MayReadBetweenTasks(shared_.streams.size());
}

void FlowerStream::RequestPermit() {
  reads_.ResetPermitAge();
  const std::weak_ptr<FlowerStream> weak = weak_from_this();
  const auto is_arriving = [weak] {
    const auto self = weak.lock();
    if (self == nullptr) return false;
    const std::lock_guard lock(self->mutex_);
    return self->watchdog_.IsUploading();
  };
  const auto on_permit = [weak](ReadLimiter::Permit permit) {
    const auto self = weak.lock();
    if (self == nullptr) return;
    const std::lock_guard lock(self->mutex_);
    if (!self->finished_) self->reads_.Hold(std::move(permit));
    self->Read();
  };
  ReadLimiter::Request request{ExpectedAnswerBytes(*open_task_), is_arriving, on_permit, weak};
  ReadLimiter::Permit permit = shared_.limiter->TryAcquire(request);
  const bool is_granted = permit != nullptr;
  reads_.Hold(std::move(permit));
  if (is_granted) {
    Read();
  } else {
    shared_.limiter->Enqueue(std::move(request));
  }
}

void FlowerStream::Read() {
  if (!finished_ && !std::exchange(reading_, true)) StartRead(&incoming_);
}

// gRPC allows one write at a time, so later messages wait in the outbox.
void FlowerStream::Write(grpc::ByteBuffer message) {
  context_.sink.OnMessage(Direction::kSent, message.Length());
  outbox_.emplace_back().Swap(&message);
  if (outbox_.size() > 1) return;
  watchdog_.OnDownloadStarted();
  StartWrite(&outbox_.front());
}

void FlowerStream::End(const grpc::Status& status) {
  if (std::exchange(finished_, true)) return;
  close_reason_ = status.error_message();
  Finish(status);
}

void FlowerStream::EndForUnaskedMessage() {
  End({grpc::FAILED_PRECONDITION, "it sent a message that nobody asked for"});
}

// gRPC does not report whether it ended the stream itself, because of an unanswered ping or an
// oversized message. So the reason lists the possible causes.
std::string FlowerStream::WhyClosed() const {
  std::string why = "the connection closed or went silent";
  if (!open_task_ || max_message_bytes_ == kMaxMessageBytes) return why;
  return fmt::format("{}, or its answer was over the --max-message-size of {}", why,
                     FormatSize(max_message_bytes_));
}

}  // namespace fedagg::flower

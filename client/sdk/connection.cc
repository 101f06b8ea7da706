#include "client/sdk/connection.h"

#include <algorithm>
#include <utility>

#include "core/concurrency/jitter.h"
#include "core/crypto/secret_random.h"
#include "core/log/log.h"
#include "core/text/units.h"
#include "proto/native/codec.h"

namespace fedagg::sdk {
namespace {

using std::chrono::milliseconds;
using enum StreamEnd::Kind;

constexpr Duration kMinBackOff = milliseconds(100);
constexpr Duration kMaxBackOff = std::chrono::seconds(5);
constexpr Duration kGoodbyeTimeout = std::chrono::seconds(5);

Duration StallTimeoutOf(const v1::Welcome& welcome) {
  constexpr uint64_t kDay = 86'400'000;
  return milliseconds(std::clamp<uint64_t>(welcome.stall_milliseconds(), 100, kDay));
}

}  // namespace

Connection::Connection(const ClientOptions& options, Dialer dial)
    : options_(options), dial_(std::move(dial)), protocol_(options.on_model != nullptr) {
  hello_.mutable_hello()->set_session(crypto::RandomBytes(native::kSessionBytes));
  hello_.mutable_hello()->set_name(options.name);
  hello_.mutable_hello()->set_named(options.named);
  hello_.mutable_hello()->set_compresses(true);
  hello_.mutable_hello()->set_masks(true);
  hello_.mutable_hello()->set_min_cohort(options.min_cohort);
  dial_thread_ = std::jthread([this] { DialLoop(); });
}

Connection::~Connection() {
  const Lock lock(mutex_);
  protocol_.Leave();
  goodbye_deadline_ = Clock::now() + (welcomed_ ? kGoodbyeTimeout : Duration());
  NotifyAll();
}

Result<std::optional<Job>> Connection::WaitForJob(TimePoint deadline) {
  Lock lock(mutex_);
  std::optional<Job> job;
  wake_user_.wait_until(lock, deadline, [&] { return failure_ || (job = protocol_.TakeJob()); });
  if (failure_) return *failure_;
  return job;
}

void Connection::Complete(Outcome outcome) {
  const Lock lock(mutex_);
  protocol_.Complete(std::move(outcome));
  last_busy_ = Clock::now();
  wake_writer_.notify_one();
}

void Connection::DialLoop() {
  TimePoint lost_at = Clock::now();
  Duration timeout = options_.connect_timeout;
  std::string last_mismatch;
  for (Duration back_off = kMinBackOff;; back_off = std::min(2 * back_off, kMaxBackOff)) {
    const StreamEnd end = RunStream(*dial_(), lost_at + timeout);
    Lock lock(mutex_);
    if (protocol_.has_left()) return;
    const TimePoint now = Clock::now();
    const bool is_final = end.kind == kRefusal || (end.kind == kMismatch && !has_joined_);
    if (std::exchange(welcomed_, false) && !is_final) {
      LogWarning("lost the server, and will try again for {}: {}",
                 FormatDuration(options_.reconnect_timeout), end.reason);
      lost_at = now;
      timeout = options_.reconnect_timeout;
      if (!end.made_no_progress) back_off = kMinBackOff;
    }
    lost_at = std::max(lost_at, protocol_.busy() ? now : last_busy_);
    if (is_final) {
      failure_ = Error{end.reason, ErrorCode::kTurnedAway};
    } else if (now >= lost_at + timeout) {
      failure_ = Fail("{} at {} within {}: {}",
                      has_joined_ ? "the server did not come back" : "no server answered",
                      options_.server, FormatDuration(timeout), end.reason);
      failure_->code = ErrorCode::kUnreachable;
    } else if (end.kind == kMismatch && std::exchange(last_mismatch, end.reason) != end.reason) {
      LogWarning("still dialling, although {}", end.reason);
    }
    if (failure_) return NotifyAll();
    const TimePoint next = std::min(now + Jittered(back_off), lost_at + timeout);
    if (wake_dialer_.wait_until(lock, next, [this] { return goodbye_deadline_.has_value(); }))
      return;
  }
}

// Runs one stream until it ends. On a dead network a read or a write can block forever. So other
// threads read and write, and this thread cancels the stream when a deadline passes.
StreamEnd Connection::RunStream(ClientStream& stream, TimePoint welcome_deadline) {
  Lock lock(mutex_);
  ended_ = false;
  stream_error_.reset();
  last_received_ = Clock::now();
  welcome_deadline = std::max(welcome_deadline, last_received_ + std::chrono::seconds(1));
  std::jthread reader([&] { ReadLoop(stream); });
  std::jthread writer([&] { WriteLoop(stream); });
  while (!ended_ && !stream_error_) {
    const TimePoint limit =
        std::min({last_received_ + stall_timeout_ / 2, goodbye_deadline_.value_or(TimePoint::max()),
                  welcomed_ ? TimePoint::max() : welcome_deadline});
    if (Clock::now() >= limit) stream_error_ = Fail("it is silent");
    wake_dialer_.wait_until(lock, limit);
  }
  const std::optional<Error> error = ended_ ? std::nullopt : stream_error_;
  lock.unlock();
  if (error) stream.Cancel();
  reader.join();
  writer.join();
  const StreamEnd end = stream.Finish();
  return error && end.kind == kTransient
             ? StreamEnd{error->message, kTransient, end.made_no_progress}
             : end;
}

void Connection::ReadLoop(ClientStream& stream) {
  stream.Write({hello_});  // If this write fails, the read below fails too.
  for (native::ServerFrame frame; stream.Read(frame); frame = {}) {
    const v1::ServerMessage& message = frame.message;
    const Lock lock(mutex_);
    last_received_ = Clock::now();
    if (message.has_welcome()) {
      if (std::exchange(has_joined_, true)) LogInfo("reached the server again");
      welcomed_ = true;
      stall_timeout_ = StallTimeoutOf(message.welcome());
      wake_dialer_.notify_one();
    }
    if (stream_error_) continue;
    const Status handled = welcomed_ ? protocol_.OnMessage(frame) : Fail("it sent no welcome");
    if (!handled.ok()) {
      stream_error_ = handled.error();
      wake_dialer_.notify_one();
    }
    if (message.has_welcome() || protocol_.has_message()) wake_writer_.notify_one();
    if (protocol_.has_job()) wake_user_.notify_one();
  }
  const Lock lock(mutex_);
  ended_ = true;
  NotifyAll();
}

void Connection::WriteLoop(ClientStream& stream) {
  Lock lock(mutex_);
  wake_writer_.wait(lock, [this] { return welcomed_ || ended_; });
  while (!ended_) {
    wake_writer_.wait_for(lock, stall_timeout_ / native::kHeartbeatsPerStall,
                          [this] { return ended_ || protocol_.has_message(); });
    if (ended_) return;
    std::optional<native::ClientFrame> next = protocol_.Next();
    const native::ClientFrame frame = next ? *std::move(next) : protocol_.Heartbeat();
    auto attachment = frame.message.has_answer() ? protocol_.answered_model() : nullptr;
    lock.unlock();
    if (attachment != nullptr) stream.AttachModel(std::exchange(attachment, nullptr));
    if (!stream.Write(frame)) return;
    lock.lock();
  }
}

void Connection::NotifyAll() {
  wake_user_.notify_one();
  wake_writer_.notify_one();
  wake_dialer_.notify_one();
}

}  // namespace fedagg::sdk

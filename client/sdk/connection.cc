#include "client/sdk/connection.h"

#include <algorithm>
#include <utility>

#include "core/concurrency/jitter.h"
#include "core/log/log.h"
#include "core/net/tls/crypto.h"
#include "core/text/units.h"
#include "proto/native/codec.h"

namespace fedagg::sdk {
namespace {

using std::chrono::milliseconds;
using enum Hangup::Kind;

constexpr Duration kFirstBackOff = milliseconds(100);
constexpr Duration kLastBackOff = std::chrono::seconds(5);
constexpr Duration kGoodbyeTimeout = std::chrono::seconds(5);

Duration StallTimeoutOf(const v1::Welcome& welcome) {
  constexpr uint64_t kDay = 86'400'000;
  return milliseconds(std::clamp<uint64_t>(welcome.stall_milliseconds(), 100, kDay));
}

}  // namespace

Connection::Connection(const ClientOptions& options, Dialer dial)
    : options_(options), dial_(std::move(dial)), conversation_(options.on_model != nullptr) {
  hello_.mutable_hello()->set_session(tls::RandomBytes(native::kSessionBytes));
  hello_.mutable_hello()->set_name(options.name);
  hello_.mutable_hello()->set_named(options.named);
  dialler_ = std::jthread([this] { KeepDialling(); });
}

Connection::~Connection() {
  const Lock lock(mutex_);
  conversation_.Leave();
  leave_by_ = Clock::now() + (welcomed_ ? kGoodbyeTimeout : Duration());
  NotifyAll();
}

Result<std::optional<Job>> Connection::WaitForJob(TimePoint deadline) {
  Lock lock(mutex_);
  std::optional<Job> job;
  for_user_.wait_until(lock, deadline, [&] { return failure_ || (job = conversation_.TakeJob()); });
  if (failure_) return *failure_;
  return job;
}

void Connection::Complete(Outcome outcome) {
  const Lock lock(mutex_);
  conversation_.Complete(std::move(outcome));
  last_busy_ = Clock::now();
  for_writer_.notify_one();
}

void Connection::KeepDialling() {
  TimePoint lost = Clock::now();
  Duration patience = options_.connect_timeout;
  std::string last_mismatch;
  for (Duration back_off = kFirstBackOff;; back_off = std::min(2 * back_off, kLastBackOff)) {
    const Hangup hangup = Talk(*dial_(), lost + patience);
    Lock lock(mutex_);
    if (conversation_.has_left()) return;
    const TimePoint now = Clock::now();
    const bool is_final = hangup.kind == kRefusal || (hangup.kind == kMismatch && !has_joined_);
    if (std::exchange(welcomed_, false) && !is_final) {
      LogWarning("lost the server, and will try again for {}: {}",
                 FormatDuration(options_.reconnect_timeout), hangup.reason);
      lost = now;
      patience = options_.reconnect_timeout;
      if (!hangup.in_vain) back_off = kFirstBackOff;
    }
    lost = std::max(lost, conversation_.busy() ? now : last_busy_);
    if (is_final) {
      failure_ = Error{hangup.reason, ErrorCode::kTurnedAway};
    } else if (now >= lost + patience) {
      failure_ = Fail("{} at {} within {}: {}",
                      has_joined_ ? "the server did not come back" : "no server answered",
                      options_.server, FormatDuration(patience), hangup.reason);
      failure_->code = ErrorCode::kUnreachable;
    } else if (hangup.kind == kMismatch &&
               std::exchange(last_mismatch, hangup.reason) != hangup.reason) {
      LogWarning("still dialling, although {}", hangup.reason);
    }
    if (failure_) return NotifyAll();
    const TimePoint next = std::min(now + Jittered(back_off), lost + patience);
    if (for_dialler_.wait_until(lock, next, [this] { return leave_by_.has_value(); })) return;
  }
}

// A read or write can block for ever on a dead network, so this thread only watches the clock.
Hangup Connection::Talk(ClientStream& line, TimePoint give_up) {
  Lock lock(mutex_);
  ended_ = false;
  fault_.reset();
  heard_ = Clock::now();
  give_up = std::max(give_up, heard_ + std::chrono::seconds(1));
  std::jthread reader([&] { Read(line); });
  std::jthread writer([&] { Write(line); });
  while (!ended_ && !fault_) {
    const TimePoint limit =
        std::min({heard_ + stall_timeout_ / 2, leave_by_.value_or(TimePoint::max()),
                  welcomed_ ? TimePoint::max() : give_up});
    if (Clock::now() >= limit) fault_ = Fail("it is silent");
    for_dialler_.wait_until(lock, limit);
  }
  const std::optional<Error> fault = ended_ ? std::nullopt : fault_;
  lock.unlock();
  if (fault) line.Cancel();
  reader.join();
  writer.join();
  const Hangup hangup = line.Finish();
  return fault && hangup.kind == kPassing ? Hangup{fault->message, kPassing, hangup.in_vain}
                                          : hangup;
}

void Connection::Read(ClientStream& line) {
  line.Write(hello_);  // If this fails so does the read.
  for (v1::ServerMessage message; line.Read(message);) {
    const Lock lock(mutex_);
    heard_ = Clock::now();
    if (message.has_welcome()) {
      if (std::exchange(has_joined_, true)) LogInfo("reached the server again");
      welcomed_ = true;
      stall_timeout_ = StallTimeoutOf(message.welcome());
      for_dialler_.notify_one();
    }
    if (fault_) continue;
    const Status taken = welcomed_ ? conversation_.OnMessage(message) : Fail("it sent no welcome");
    if (!taken.ok()) {
      fault_ = taken.error();
      for_dialler_.notify_one();
    }
    for_writer_.notify_one();
    if (conversation_.has_job()) for_user_.notify_one();
  }
  const Lock lock(mutex_);
  ended_ = true;
  NotifyAll();
}

void Connection::Write(ClientStream& line) {
  Lock lock(mutex_);
  for_writer_.wait(lock, [this] { return welcomed_ || ended_; });
  for (v1::ClientMessage message; !ended_;) {
    const auto has_news = [&] { return ended_ || conversation_.Next(message); };
    if (!for_writer_.wait_for(lock, stall_timeout_ / native::kHeartbeatsPerStall, has_news)) {
      message = conversation_.Heartbeat();
    }
    if (ended_) return;
    auto enclosure = message.has_answer() ? conversation_.answered_model() : nullptr;
    lock.unlock();
    if (enclosure != nullptr) line.Enclose(std::exchange(enclosure, nullptr));
    if (!line.Write(message)) return;
    lock.lock();
  }
}

void Connection::NotifyAll() {
  for_user_.notify_one();
  for_writer_.notify_one();
  for_dialler_.notify_one();
}

}  // namespace fedagg::sdk

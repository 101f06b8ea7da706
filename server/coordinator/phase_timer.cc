#include "server/coordinator/phase_timer.h"

namespace fedagg {
namespace {

// The time between two reminders doubles, from the minimum to the maximum.
constexpr Duration kMinReminderInterval = std::chrono::seconds(5);
constexpr Duration kMaxReminderInterval = std::chrono::minutes(1);

}  // namespace

PhaseTimer::PhaseTimer(const StepContext& step, Phase phase, std::optional<Duration> timeout)
    : step_(step) {
  Enter(phase, timeout);
}

void PhaseTimer::Enter(Phase phase, std::optional<Duration> timeout) {
  phase_ = phase;
  start_ = step_.now();
  deadline_ = timeout ? std::optional(start_ + *timeout) : std::nullopt;
  reconnect_deadline_.reset();
  next_reminder_ = start_ + kMinReminderInterval;
}

bool PhaseTimer::ShouldEnd(bool ready, ReconnectGrace& reconnects) {
  if (ready && !expired()) {
    if (!reconnect_deadline_) reconnect_deadline_ = reconnects.deadline();
    if (reconnects.missing() > 0 && step_.now() < *reconnect_deadline_) return false;
    reconnects.GiveUp();
  }
  reconnect_deadline_.reset();
  return ready || expired();
}

std::optional<TimePoint> PhaseTimer::EndOfWait() const {
  if (!deadline_) return std::nullopt;
  return std::min(*deadline_, reconnect_deadline_.value_or(TimePoint::max()));
}

bool PhaseTimer::TakeReminder() {
  const TimePoint now = step_.now();
  if (!deadline_ || now < next_reminder_) return false;
  next_reminder_ = now + std::clamp(now - start_, kMinReminderInterval, kMaxReminderInterval);
  return true;
}

}  // namespace fedagg

#pragma once

#include <algorithm>
#include <optional>

#include "server/coordinator/reconnect_grace.h"
#include "server/coordinator/snapshot.h"
#include "server/coordinator/step_context.h"

namespace fedagg {

// The current phase and its times: when it began, when its wait ends, and when the log should next
// report the wait.
class PhaseTimer {
 public:
  // `step` must outlive this object. A phase without a timeout never expires, and is not reported.
  PhaseTimer(const StepContext& step, Phase phase, std::optional<Duration> timeout);

  // Starts another phase, and forgets all times of the previous phase.
  void Enter(Phase phase, std::optional<Duration> timeout);

  Phase phase() const { return phase_; }
  double SecondsAt(TimePoint now) const { return Seconds(now - start_); }
  double seconds() const { return SecondsAt(step_.now()); }

  bool expired() const { return deadline_ && step_.now() >= *deadline_; }
  void RestartTimeout(Duration timeout) { deadline_ = step_.now() + timeout; }

  // Whether the phase should end now. An expired phase ends. A phase that is `ready` first waits
  // for the clients that are reconnecting. The end of that wait is fixed when the wait begins, so
  // clients that come and go cannot extend it.
  bool ShouldEnd(bool ready, ReconnectGrace& reconnects);
  bool waits_for_reconnects() const { return reconnect_deadline_.has_value(); }

  // The latest time at which the current wait ends. Nothing if the phase has no timeout.
  std::optional<TimePoint> EndOfWait() const;

  // Returns true if the wait should be logged now, and then schedules the next reminder.
  bool TakeReminder();
  void RemindWithin(Duration time) {
    next_reminder_ = std::min(next_reminder_, step_.now() + time);
  }
  TimePoint next_reminder() const { return next_reminder_; }

 private:
  const StepContext& step_;
  Phase phase_;
  TimePoint start_;
  std::optional<TimePoint> deadline_;
  std::optional<TimePoint> reconnect_deadline_;
  TimePoint next_reminder_;
};

}  // namespace fedagg

#pragma once

#include <cstddef>
#include <optional>

#include "core/base/clock.h"

namespace fedagg {

// Counts the clients that lost their connection and are dialling again. After an outage they come
// back one by one, and the first must not make a round by itself.
class ReconnectGrace {
 public:
  // Twice the longest back-off of the SDKs.
  static constexpr Duration kPatience = std::chrono::seconds(10);

  ReconnectGrace(size_t missing, TimePoint now) : missing_(missing), last_change_(now) {}

  size_t missing() const { return missing_; }
  std::optional<TimePoint> deadline() const { return deadline_; }

  // One that had a task has been waited for already, so it starts no new wait.
  void OnLost(TimePoint now, bool had_task) {
    ++missing_;
    if (!had_task) last_change_ = now;
  }

  void OnJoined(TimePoint now) {
    if (missing_ == 0) return;
    --missing_;
    last_change_ = now;
  }

  // For when nothing else keeps the run from going on. The first call fixes the deadline, so that
  // no amount of coming and going holds it up for longer.
  bool ShouldWait(TimePoint now) {
    if (!deadline_) deadline_ = last_change_ + kPatience;
    if (missing_ > 0 && now < *deadline_) return true;
    GiveUp();
    return false;
  }

  // For when something else does.
  void ClearDeadline() { deadline_.reset(); }

  void GiveUp() {
    missing_ = 0;
    deadline_.reset();
  }

 private:
  size_t missing_;
  TimePoint last_change_;
  std::optional<TimePoint> deadline_;
};

}  // namespace fedagg

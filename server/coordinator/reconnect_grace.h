#pragma once

#include <cstddef>

#include "core/base/clock.h"

namespace fedagg {

// Counts the clients that lost their connection and are reconnecting. After an outage they come
// back one by one. The run waits a short time for them, so that the first client does not make a
// round alone.
class ReconnectGrace {
 public:
  // This is twice the longest back-off of the SDKs.
  static constexpr Duration kTimeout = std::chrono::seconds(10);

  ReconnectGrace() = default;
  ReconnectGrace(size_t missing, TimePoint now) : missing_(missing), last_change_(now) {}

  size_t missing() const { return missing_; }

  // When a wait that starts now should end.
  TimePoint deadline() const { return last_change_ + kTimeout; }

  // If the client had a task, the run has already waited for it. Losing that client starts no new
  // wait.
  void OnLost(TimePoint now, bool had_task) {
    ++missing_;
    if (!had_task) last_change_ = now;
  }

  void OnJoined(TimePoint now) {
    if (missing_ == 0) return;
    --missing_;
    last_change_ = now;
  }

  // Stops expecting the missing clients.
  void GiveUp() { missing_ = 0; }

 private:
  size_t missing_ = 0;
  TimePoint last_change_;
};

}  // namespace fedagg

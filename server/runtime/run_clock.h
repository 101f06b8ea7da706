#pragma once

#include <functional>
#include <optional>

#include "server/runtime/event_queue.h"

namespace fedagg {

// Gives the event loop its time, and does its waiting. A simulation replaces it.
class RunClock {
 public:
  virtual ~RunClock() = default;

  // Any thread may call it.
  virtual TimePoint Now() const = 0;

  // Returns the next event. At `wake_up` it returns TimePassed, if no other event has come.
  // `finish_work` waits until the server's own threads have no more work.
  virtual QueuedEvent NextEvent(EventQueue& events, std::optional<TimePoint> wake_up,
                                const std::function<void()>& finish_work) = 0;
};

class RealClock final : public RunClock {
 public:
  TimePoint Now() const override { return Clock::now(); }

  QueuedEvent NextEvent(EventQueue& events, std::optional<TimePoint> wake_up,
                        const std::function<void()>& /*finish_work*/) override {
    return events.Take(wake_up).value_or(QueuedEvent{});
  }
};

}  // namespace fedagg

#pragma once

#include <utility>
#include <vector>

#include "server/coordinator/messages.h"

namespace fedagg {

// Gives the parts of a coordinator the time of the current step, and collects their effects. A part
// has no other way to reach the outside world.
class StepContext {
 public:
  explicit StepContext(TimePoint now) : now_(now) {}

  TimePoint now() const { return now_; }
  void set_now(TimePoint now) { now_ = now; }

  // Never returns the same id twice.
  TaskId NewTaskId() { return TaskId{++last_task_id_}; }

  void Emit(auto effect) { effects_.emplace_back(std::move(effect)); }

  template <typename... Args>
  void Info(fmt::format_string<Args...> format, Args&&... args) {
    Emit(effect::LogLine{LogLevel::kInfo, fmt::format(format, std::forward<Args>(args)...)});
  }

  template <typename... Args>
  void Warn(fmt::format_string<Args...> format, Args&&... args) {
    Emit(effect::LogLine{LogLevel::kWarning, fmt::format(format, std::forward<Args>(args)...)});
  }

  // Returns the effects since the last call, in the order in which they were emitted.
  std::vector<Effect> TakeEffects() { return std::exchange(effects_, {}); }

 private:
  TimePoint now_;
  uint64_t last_task_id_ = 0;
  std::vector<Effect> effects_;
};

}  // namespace fedagg

#pragma once

#include <optional>
#include <utility>

#include "core/base/clock.h"
#include "core/base/result.h"
#include "server/coordinator/records.h"

namespace fedagg {

// Records whether a run is to end, how soon, and with which outcome.
class Termination {
 public:
  // The run should end when its open work is done, but no later than `deadline`.
  void StopBy(TimePoint deadline) { deadline_ = deadline; }

  // The run no longer waits for open work.
  void StopNow() {
    deadline_.reset();
    is_immediate_ = true;
  }

  // Only the first error counts.
  void SetError(Error error, RunState state = RunState::kFailed) {
    if (!outcome_.ok()) return;
    outcome_ = std::move(error);
    error_state_ = state;
  }

  bool is_requested() const { return deadline_ || is_immediate_; }
  bool is_immediate() const { return is_immediate_; }
  TimePoint deadline() const { return deadline_.value_or(TimePoint::max()); }
  const Status& outcome() const { return outcome_; }

  RunState FinalState(bool run_is_complete) const {
    if (!outcome_.ok()) return error_state_;
    return run_is_complete ? RunState::kComplete : RunState::kStopped;
  }

 private:
  std::optional<TimePoint> deadline_;
  bool is_immediate_ = false;
  Status outcome_;
  RunState error_state_ = RunState::kFailed;
};

}  // namespace fedagg

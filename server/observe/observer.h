#pragma once

#include <span>
#include <string>
#include <utility>
#include <vector>

#include "server/coordinator/records.h"
#include "server/transport/channel.h"

namespace fedagg {

// Receives the events of a run, and cannot change the run. The calls come from several threads, and
// each must return quickly. The default of each method does nothing.
class RunObserver {
 public:
  virtual ~RunObserver() = default;

  // The run starts with this plan, or has adopted it. No attempt has been made yet.
  virtual void OnPlan(const RunPlan& /*plan*/) {}

  // The clients have reported their hardware, before the first round.
  virtual void OnFleet(std::span<const std::pair<std::string, ClientRecord>> /*strongest_first*/) {}

  // The run has a new global model, or has loaded one. `buffers` has a flag for each tensor.
  virtual void OnModel(const GlobalModel& /*model*/, const std::vector<bool>& /*buffers*/) {}

  // An attempt at a round is over, and its record is on disk.
  virtual void OnAttempt(const RoundRecord& /*record*/) {}

  // An evaluation that an operator asked for is over.
  virtual void OnEvaluation(const TaskResults& /*evaluation*/) {}

  // The global model was encoded for a protocol, for a task of this kind.
  virtual void OnPrepared(TaskKind /*task*/, Duration /*time*/) {}

  // A client took `execute` to start its answer, and the answer then took `fetch` to arrive.
  virtual void OnAnswered(TaskKind /*task*/, Duration /*execute*/, Duration /*fetch*/) {}

  virtual void OnClientLeft() {}
  virtual void OnMessage(Direction /*direction*/, size_t /*bytes*/) {}
  virtual void OnAggregated(const std::string& /*rule*/, const std::string& /*backend*/,
                            double /*seconds*/) {}
  virtual void OnCheckpoint(double /*seconds*/) {}
};

// The observers of one run, which it does not own.
class RunObservers {
 public:
  explicit RunObservers(std::vector<RunObserver*> observers) : observers_(std::move(observers)) {}

  // Calls `method` of each observer, in order.
  void Notify(auto method, const auto&... arguments) const {
    for (RunObserver* observer : observers_) (observer->*method)(arguments...);
  }

 private:
  std::vector<RunObserver*> observers_;
};

}  // namespace fedagg

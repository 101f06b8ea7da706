#pragma once

#include <optional>
#include <string>
#include <utility>

#include "server/coordinator/client_registry.h"
#include "server/coordinator/phase_timer.h"

namespace fedagg {

// What a run is doing now: waiting for a command, start-up, a round, a poll or shutdown. A
// coordinator has exactly one stage at a time. It makes the stage at its start and destroys it at
// its end, so no state of one stage leaks into the next.
//
// A stage goes through one or more phases. A client's answer is usually only recorded, and Advance
// then acts on it. The result of a commit, or an interrupt, may change the phase or end the stage
// at once. The objects that a stage's constructor takes by reference must outlive the stage.
class RunStage : public ClientListener {
 public:
  struct End {
    bool ends_run = false;
    Status outcome;  // If this is an error, the run fails with it.
  };

  RunStage(const RunStage&) = delete;

  // Goes through as many phases as it can without waiting.
  void Advance() {
    for (std::optional<Phase> before; !end_ && std::exchange(before, phase()) != phase();) {
      AdvancePhase();
    }
  }

  // Set when the stage is over. The stage must get no more events after that.
  const std::optional<End>& end() const { return end_; }

  Phase phase() const { return timer_.phase(); }
  PhaseTimer& timer() { return timer_; }
  const PhaseTimer& timer() const { return timer_; }

  // Completes the sentence "The run is waiting for ...".
  virtual std::string WaitingFor() const = 0;

  // The next time at which Advance has work to do before the phase expires, even if no event comes.
  virtual TimePoint NextAction() const { return TimePoint::max(); }

  // Whether ending the run now would waste work that clients or the server are doing.
  virtual bool HasOpenWork() const { return false; }

  // Gives up the open work, so that the run ends as soon as it can.
  virtual void Interrupt(const std::string& /*reason*/, bool /*run_failed*/) { EndRun(); }

  // Returns false if the stage was not waiting for this answer.
  virtual bool OnAnswer(Connection&, const OpenTask&, const Answer&) { return false; }

  // A stage ignores these events unless they carry the id of its own task.
  virtual void OnModelCommitted(const event::ModelCommitted&) {}
  virtual void OnAggregationFailed(const event::AggregationFailed&) {}
  virtual void OnModelEvaluated(const event::ModelEvaluated&) {}
  virtual void OnCohortSelected(const event::CohortSelected&) {}

 protected:
  RunStage(const StepContext& step, Phase first, std::optional<Duration> timeout)
      : timer_(step, first, timeout) {}

  // Ends the stage. The run goes on.
  void Finish() { end_ = End{}; }

  // Ends the stage and the run.
  void EndRun(Status outcome = {}) { end_ = End{true, std::move(outcome)}; }

 private:
  // Enters the next phase or ends the stage, unless the current phase must still wait.
  virtual void AdvancePhase() = 0;

  PhaseTimer timer_;
  std::optional<End> end_;
};

// The stage between two commands of a run with --wait-for-commands.
class IdleStage final : public RunStage {
 public:
  explicit IdleStage(const StepContext& step) : RunStage(step, Phase::kIdle, std::nullopt) {}

  std::string WaitingFor() const override { return "a command from 'fedagg ctl'"; }

 private:
  void AdvancePhase() override {}
};

}  // namespace fedagg

#pragma once

#include <string>

#include "server/coordinator/plan.h"
#include "server/coordinator/run_stage.h"

namespace fedagg {

// The last stage of a run. It dismisses the clients, and waits for them to leave (draining). Then
// it emits effect::Finish, and stays in the finished phase.
//
// A busy client is dismissed only after it answers. Flower's clients can crash if they are
// dismissed while they work.
class ShutdownStage final : public RunStage {
 public:
  struct Ending {
    Status outcome;
    RunState state;
    bool saves_fleet;  // Whether to save the clients' records once more at the end.
  };

  ShutdownStage(const RunPlan& plan, StepContext& step, ClientRegistry& clients, Ending ending);

  RunState state() const { return ending_.state; }

  // Restarts the wait, because a client is still downloading the final model.
  void ExtendWait() { timer().RestartTimeout(plan_.shutdown_timeout); }

  std::string WaitingFor() const override;

  // Ends the wait. The run's outcome does not change.
  void Interrupt(const std::string&, bool) override { timer().RestartTimeout({}); }

  // Both dismiss the client. A client that joins now is not asked for its properties.
  void OnJoined(Connection& connection) override;
  bool OnAnswer(Connection& connection, const OpenTask& task, const Answer& answer) override;

 private:
  void AdvancePhase() override;
  void Dismiss(ConnectionId id) { step_.Emit(effect::Dismiss{{id}, ending_.outcome}); }

  const RunPlan& plan_;
  StepContext& step_;
  ClientRegistry& clients_;
  const Ending ending_;
};

}  // namespace fedagg

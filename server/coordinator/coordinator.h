#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/base/clock.h"
#include "server/coordinator/active_command.h"
#include "server/coordinator/admission.h"
#include "server/coordinator/client_registry.h"
#include "server/coordinator/membership.h"
#include "server/coordinator/messages.h"
#include "server/coordinator/plan.h"
#include "server/coordinator/rounds/fit_pool.h"
#include "server/coordinator/rounds/round.h"
#include "server/coordinator/run_progress.h"
#include "server/coordinator/run_stage.h"
#include "server/coordinator/snapshot.h"
#include "server/coordinator/step_context.h"
#include "server/coordinator/termination.h"

namespace fedagg {

// Makes every decision of a run, and carries out none of them. It has no threads, clock, sockets or
// tensors. This class only routes each event to the part that handles it, and chooses the next
// stage.
//
// These rules hold for any events in any order:
// - A task counts at most once.
// - A client counts at most once per attempt.
// - No task carries a model that is not on disk.
// - Every wait for clients ends.
class Coordinator {
 public:
  // To resume a run, pass the state that an earlier coordinator asked to be saved.
  Coordinator(RunPlan plan, TimePoint now, std::optional<CoordinatorState> saved = std::nullopt);

  Coordinator(const Coordinator&) = delete;

  // Handles one event, and returns the effects to carry out. `now` must never decrease.
  std::vector<Effect> Step(TimePoint now, const Event& event);

  // Step must be called by this time, with TimePassed if nothing else happens.
  std::optional<TimePoint> NextWakeUp() const;

  // Gauges takes one pass over the connections. Snapshot also copies every client's record.
  RunGauges Gauges(TimePoint now) const;
  RunSnapshot Snapshot(TimePoint now) const;

  // The client of a connection that has a task.
  NamedClient ClientOf(ConnectionId connection) const;

 private:
  void On(const event::Joined& joined);
  void On(const event::Left& left);
  void On(const event::StillFetching&);
  void On(const event::Replied& replied);
  void On(const event::ModelCommitted& committed) { stage_->OnModelCommitted(committed); }
  void On(const event::AggregationFailed& failed) { stage_->OnAggregationFailed(failed); }
  void On(const event::ModelEvaluated& evaluated) { stage_->OnModelEvaluated(evaluated); }
  void On(const event::CohortSelected& selected) { stage_->OnCohortSelected(selected); }
  void On(const event::PlanChecked& checked);
  void On(const event::Aborted& aborted);
  void On(const event::CommandReceived& received);
  void On(const event::StopRequested&);
  void On(const event::TimePassed&) {}

  // Destroys the current stage, and returns the new stage.
  template <typename NewStage, typename... Args>
  NewStage& Start(Args&&... args);

  // Returns the current stage if it has this type, and null otherwise.
  template <typename SomeStage>
  SomeStage* StageAs() const;

  bool ReplaceStageIfEnded();
  void StartNextStage();
  Round& StartRound();
  void EndRun();
  void Interrupt(const std::string& reason);

  std::optional<TimePoint> EndOfWait() const;
  std::string WaitingFor() const;

  // A part may refer only to the parts above it.
  RunPlan plan_;  // It changes only before the first model, and only if it asks for a plan.
  StepContext step_;
  ClientRegistry clients_;
  const std::unique_ptr<Membership> membership_;
  Admission admission_;
  RunProgress progress_;
  FitPool pool_;  // It stays empty unless the rounds are asynchronous.
  ActiveCommand commands_;
  Termination termination_;
  std::unique_ptr<RunStage> stage_;
};

}  // namespace fedagg

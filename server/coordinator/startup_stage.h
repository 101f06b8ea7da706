#pragma once

#include <optional>
#include <set>
#include <string>

#include "server/coordinator/initial_parameters.h"
#include "server/coordinator/membership.h"
#include "server/coordinator/plan_vote.h"
#include "server/coordinator/run_progress.h"
#include "server/coordinator/run_stage.h"

namespace fedagg {

// The stage before the first round. It waits for --min-clients (gathering) and for their properties
// (surveying). With a Flower app, it asks them for the app's plan (planning). If the run has no
// model, it then asks clients for the initial parameters (fetching), and has the first model
// committed (adopting). If too many clients leave, it gathers again.
class StartupStage final : public RunStage {
 public:
  StartupStage(const RunPlan& plan, StepContext& step, ClientRegistry& clients,
               Membership& membership, RunProgress& progress);

  // Goes to the adopting phase now. Call it to load a resumed run's model without any clients.
  void AdoptInitialModel();

  std::string WaitingFor() const override;
  bool HasOpenWork() const override { return phase() == Phase::kAdopting; }
  void Interrupt(const std::string& reason, bool run_failed) override;

  void OnJoined(Connection& connection) override;
  void OnLeft(const Connection& connection, const std::string& reason) override;
  bool OnAnswer(Connection& connection, const OpenTask& task, const Answer& answer) override;
  void OnModelCommitted(const event::ModelCommitted& committed) override;
  void OnAggregationFailed(const event::AggregationFailed& failed) override;

 private:
  void AdvancePhase() override;
  void AdvanceGathering();
  void AdvanceSurveying();
  void AdvancePlanning();
  void AdvanceFetching();
  void GatherAgain();
  void AnnounceFleet();
  bool AskForParameters();
  void OnParametersFailed(const std::string& name, const std::string& reason);
  void ChooseInitialParameters();

  const RunPlan& plan_;
  StepContext& step_;
  ClientRegistry& clients_;
  Membership& membership_;
  RunProgress& progress_;

  const TimePoint join_deadline_;
  std::set<ConnectionId> awaited_;  // The clients whose properties or parameters are awaited.
  PlanVote plan_vote_;
  std::optional<InitialParameters> parameters_;  // Made when the rule is known.
  bool starts_empty_ = false;                    // The first model has no tensors.
  std::optional<TaskId> commit_;                 // The task that commits the first model.
};

}  // namespace fedagg

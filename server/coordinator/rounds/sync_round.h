#pragma once

#include <map>
#include <optional>
#include <string>

#include "server/coordinator/rounds/cohort_training.h"
#include "server/coordinator/rounds/property_refresh.h"
#include "server/coordinator/rounds/round.h"

namespace fedagg {

// One attempt at a synchronous round, in which a cohort trains from the same model. Its own phases
// are refreshing, forming, selecting and fitting.
class SyncRound : public Round {
 public:
  explicit SyncRound(const Parts& parts);

  void Begin() override;

  TimePoint NextAction() const override { return next_refresh_; }
  void OnIntroduced(Connection& connection) override;
  void OnLeft(const Connection& connection, const std::string& reason) override;
  bool OnAnswer(Connection& connection, const OpenTask& task, const Answer& answer) override;
  void OnCohortSelected(const event::CohortSelected& selected) override;

 protected:
  void AdvancePhase() override;
  std::string WaitingForUpdates() const override;
  void StopTraining(const std::string& reason) override;

 private:
  // Why the free clients cannot make a round, although they are enough for the quorum.
  virtual std::optional<std::string> WhyNotTheseClients() { return std::nullopt; }

  // May replace the cohort that was drawn. Returns true if it did, and then no hook chooses.
  virtual bool ReplaceCohort(Selection&) { return false; }

  // Takes a usable answer to the fit, during the step that has its tensors.
  virtual void OnUpdate(const std::string& name, const TaskResponse& response);

  // Ends Phase::kFitting, once the record has enough fits for a model.
  virtual void OnTrained() { BeginAggregation(); }

  void AddOpenFits(RoundRecord& record) const override;
  void UndoStats() override;
  // An over-selected round does not, because it would then wait for the slow clients after all.
  bool AsksRejectedClientsToEvaluate() const override { return plan_.selection.over_select <= 1; }

  void AdvanceRefreshing();
  void AdvanceForming();
  void AdvanceFitting();
  void AskHookForCohort();
  void FailWithoutCohort(std::string reason);
  void WarnOfSmallCohort(const ClientRegistry::Counts& counts);
  void BeginTraining();
  void EndTraining();

  Selection cohort_;                                 // The record has it too, unless it is secret.
  std::map<std::string, ClientStats> stats_before_;  // The cohort's, from before its fits.

  PropertyRefresh refresh_;
  TimePoint next_refresh_ = TimePoint::max();

  std::optional<std::string> why_no_cohort_;  // The result of the last check while forming.

  // Each of these is set only during its own phase: selecting or fitting.
  std::optional<TaskId> selection_;
  std::optional<CohortTraining> training_;  // Its results go into the record when it ends.
};

}  // namespace fedagg

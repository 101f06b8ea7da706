#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>

#include "server/coordinator/model_evaluation.h"
#include "server/coordinator/rounds/cohort_training.h"
#include "server/coordinator/rounds/property_refresh.h"
#include "server/coordinator/run_progress.h"
#include "server/coordinator/run_stage.h"

namespace fedagg {

// The stage of one attempt at a synchronous round. Its phases are refreshing, forming, selecting,
// fitting, aggregating and evaluating. At its end it gives its record to RunProgress. If it fails,
// the retry is a new SyncRound.
class SyncRound final : public RunStage {
 public:
  // Call either Begin or Resume next.
  SyncRound(const RunPlan& plan, StepContext& step, ClientRegistry& clients, Membership& membership,
            RunProgress& progress);

  // Starts the run's next attempt.
  void Begin();

  // Continues an attempt of an earlier process, whose model was committed but not evaluated.
  // `interrupted` is true if the run has been interrupted already.
  void Resume(bool interrupted);

  // Lists the client as late in this attempt's record.
  void OnLateAnswer(const std::string& name) { record_.late.push_back(name); }

  // The attempt's record so far, with its times counted up to `now`.
  RoundRecord RecordAt(TimePoint now) const;

  std::string WaitingFor() const override;
  TimePoint NextAction() const override { return next_refresh_; }
  bool HasOpenWork() const override;
  void Interrupt(const std::string& reason, bool run_failed) override;

  void OnIntroduced(Connection& connection) override;
  void OnLeft(const Connection& connection, const std::string& reason) override;
  bool OnAnswer(Connection& connection, const OpenTask& task, const Answer& answer) override;
  void OnModelCommitted(const event::ModelCommitted& committed) override;
  void OnAggregationFailed(const event::AggregationFailed& failed) override;
  void OnModelEvaluated(const event::ModelEvaluated& evaluated) override;
  void OnCohortSelected(const event::CohortSelected& selected) override;

 private:
  void AdvancePhase() override;
  void AdvanceRefreshing();
  void AdvanceForming();
  void AdvanceFitting();
  void AdvanceEvaluating();

  void AskHookForCohort();
  void FailWithoutCohort(std::string reason);
  void WarnOfSmallCohort(const ClientRegistry::Counts& counts);
  void BeginTraining();
  void EndTraining();
  void BeginAggregation();
  void BeginEvaluation();
  std::set<std::string> ClientsToEvaluate() const;
  std::set<std::string> SampleOfEvaluators() const;
  bool NeedsEveryEvaluation() const;
  void EndAttempt(std::optional<std::string> failure);
  void UpdateHistories();
  std::optional<Error> WhyGiveUp() const;

  const RunPlan& plan_;
  StepContext& step_;
  ClientRegistry& clients_;
  Membership& membership_;
  RunProgress& progress_;

  RoundRecord record_;  // The results of training_ and evaluation_ are added when they end.
  std::map<std::string, ClientStats> stats_before_;  // The cohort's, from before its fits.
  TimePoint start_;
  bool interrupted_ = false;
  bool found_evaluator_ = false;  // A client of the cohort turned out to have no fit.

  PropertyRefresh refresh_;
  TimePoint next_refresh_ = TimePoint::max();

  std::optional<std::string> why_no_cohort_;  // The result of the last check while forming.

  // Each of these is set only during its own phase: selecting, fitting, aggregating or evaluating.
  std::optional<TaskId> selection_;
  std::optional<CohortTraining> training_;
  std::optional<TaskId> commit_;
  std::optional<ModelEvaluation> evaluation_;
};

}  // namespace fedagg

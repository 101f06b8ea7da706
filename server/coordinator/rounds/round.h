#pragma once

#include <optional>
#include <set>
#include <string>

#include "server/coordinator/model_evaluation.h"
#include "server/coordinator/run_progress.h"
#include "server/coordinator/run_stage.h"

namespace fedagg {

// The stage of one attempt at a round. Each kind of round is a subclass that collects updates in
// its own way, and then calls BeginAggregation. This class has the phases that follow, aggregating
// and evaluating, and gives the attempt's record to RunProgress. If an attempt fails, the retry is
// a new Round.
class Round : public RunStage {
 public:
  // What every round works with. The parts must outlive the round.
  struct Parts {
    const RunPlan& plan;
    StepContext& step;
    ClientRegistry& clients;
    Membership& membership;
    RunProgress& progress;
  };

  // Starts the run's next attempt. Call either this or Resume first.
  virtual void Begin() = 0;

  // Continues an attempt of an earlier process, whose model was committed but not evaluated.
  // `interrupted` is true if the run has been interrupted already.
  void Resume(bool interrupted);

  // Lists the client as late in this attempt's record.
  void OnLateAnswer(const std::string& name) { record_.late.push_back(name); }

  // The attempt's record so far, with its times counted up to `now`.
  RoundRecord RecordAt(TimePoint now) const;

  std::string WaitingFor() const final;
  bool HasOpenWork() const final { return CollectsUpdates(phase()) || commit_ || evaluation_; }
  void Interrupt(const std::string& reason, bool run_failed) final;

  void OnLeft(const Connection& connection, const std::string& reason) override;
  bool OnAnswer(Connection& connection, const OpenTask& task, const Answer& answer) override;
  void OnModelCommitted(const event::ModelCommitted& committed) final;
  void OnAggregationFailed(const event::AggregationFailed& failed) final;
  void OnModelEvaluated(const event::ModelEvaluated& evaluated) final;

 protected:
  Round(const Parts& parts, Phase first, Duration timeout);

  // Advances the phases of this class.
  void AdvancePhase() override;

  // A subclass ends its phases with one of these three, once the record has its fits.
  void BeginAggregation();
  void FailTraining(std::string reason);
  void EndAttempt(std::optional<std::string> failure);

  // Call it only in Phase::kEvaluating.
  ModelEvaluation& evaluation() { return *evaluation_; }

  const RunPlan& plan_;
  StepContext& step_;
  ClientRegistry& clients_;
  Membership& membership_;
  RunProgress& progress_;

  RoundRecord record_;
  TimePoint start_;
  bool found_evaluator_ = false;  // A client turned out to have no fit.

 private:
  // WaitingFor, in the phases of the subclass.
  virtual std::string WaitingForUpdates() const = 0;

  // Adds the fits that are not in `record_` yet to a copy of it.
  virtual void AddOpenFits(RoundRecord& record) const = 0;

  // Stops collecting updates now, and blames no client.
  virtual void StopTraining(const std::string& reason) = 0;

  virtual bool AsksRejectedClientsToEvaluate() const = 0;

  // Takes back what the attempt has changed in the clients' statistics, because it was cut short.
  virtual void UndoStats() {}

  void BeginEvaluation();
  std::set<std::string> ClientsToEvaluate() const;
  std::set<std::string> SampleOfEvaluators() const;
  bool NeedsEveryEvaluation() const;
  std::optional<Error> WhyGiveUp() const;

  bool interrupted_ = false;
  // Each of these is set only during its own phase: aggregating or evaluating.
  std::optional<TaskId> commit_;
  std::optional<ModelEvaluation> evaluation_;
};

}  // namespace fedagg

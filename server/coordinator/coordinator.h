#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "core/base/clock.h"
#include "server/coordinator/client_registry.h"
#include "server/coordinator/initial_parameters.h"
#include "server/coordinator/layout_vote.h"
#include "server/coordinator/messages.h"
#include "server/coordinator/plan.h"
#include "server/coordinator/quorum.h"
#include "server/coordinator/reconnect_grace.h"
#include "server/coordinator/snapshot.h"

namespace fedagg {

// Decides everything about a run and does none of it: no threads, clock, sockets or tensors.
//
// Whatever events come, in whatever order: a task counts at most once; a client counts at most once
// per attempt; no task carries a model that is not on disk; and every wait for clients ends.
class Coordinator {
 public:
  // With `resumed`, it goes on from what an earlier coordinator gave to be stored.
  Coordinator(RunPlan plan, TimePoint now, std::optional<CoordinatorState> resumed = std::nullopt);

  Coordinator(const Coordinator&) = delete;

  // `now` never goes back.
  std::vector<Effect> Step(TimePoint now, const Event& event);

  // Step must be called by then, with TimePassed if nothing else happens.
  std::optional<TimePoint> NextWakeUp() const;

  RunGauges Gauges(TimePoint now) const;
  RunSnapshot Describe(TimePoint now) const;

 private:
  // A long wait is mentioned at intervals that double from the first to the last.
  static constexpr Duration kFirstReminder = std::chrono::seconds(5);
  static constexpr Duration kLastReminder = std::chrono::minutes(1);
  // A new count of clients is told sooner, but once for all that join together.
  static constexpr Duration kJoinReminder = std::chrono::milliseconds(500);

  struct OpenCommand {
    CommandId id;
    Command::Kind kind;
    uint64_t from;   // The round that it found.
    uint64_t until;  // The last round to train.
  };

  // Events record what happened (events.cc).
  void On(const event::Joined& joined);
  void On(const event::Left& left);
  void On(const event::StillFetching&);
  void On(const event::Replied& replied);
  void On(const event::ModelCommitted& committed);
  void On(const event::AggregationFailed& failed);
  void On(const event::ModelEvaluated& evaluated);
  void On(const event::Aborted& aborted);
  void On(const event::TimePassed&) {}
  Answer WithProvenName(const Connection& connection, Answer properties);
  void OnIntroduction(Connection& connection, const Answer& answer);
  void OnRefresh(Connection& connection, const Answer& answer);
  void TakeProperties(Connection& connection, ScalarMap properties);
  void OnLateAnswer(const Connection& connection, const OpenTask& task, const Answer& answer);
  // Why the run has no place for a client of that name; nothing if it has.
  std::optional<std::string> WhyNoPlace(const Result<std::optional<std::string>>& name);
  std::string Full() const;
  void OnParameters(const Connection& connection, const OpenTask& task, const Answer& answer);
  void OnNoFit(const Connection& connection);
  void LogRemarks(Connection& connection, const Answer& answer);
  void OnContribution(Connection& connection, const OpenTask& task, const Answer& answer);
  // Gives up the open work, so that the run ends as soon as it can.
  void Interrupt(const std::string& reason);
  TaskResults& TallyOf(TaskKind kind);
  void EndSpan(const OpenTask& task, TaskEnd end);
  void Reject(const std::string& client, const OpenTask& task, TaskEnd end, std::string reason);
  void RejectAwaited(TaskEnd end, const std::string& reason);
  void Forget(const Connection& connection, const std::string& reason);

  // Then the run moves on as far as it can (coordinator.cc). Each step does nothing if its phase
  // must still wait.
  void Advance();
  void StepGathering();
  void StepSurveying();
  void StepFitting();
  void WeighUpdates();
  void StepEvaluating();
  void StepDraining();

  void Enter(Phase phase, std::optional<Duration> timeout);
  bool Expired() const { return deadline_ && now_ >= *deadline_; }
  // Whether the phase's tasks are all answered or overdue. Overdue ones are rejected.
  bool CloseTasks();
  bool CloseEvaluations();  // The same, with the server's own.
  // Whether a phase that is otherwise `ready` should end. It first waits for clients that redial.
  bool MayGoOn(bool ready);

  TaskId NewTask() { return TaskId{++tasks_}; }
  void Assign(Connection& connection, TaskKind kind);
  void Continue();
  void BeginAttempt();
  void BeginEvaluation();
  std::set<std::string> Evaluators() const;
  void EvaluateOnServer();
  uint64_t RoundAtHand() const { return phase_ == Phase::kPolling ? poll_.round : attempt_->round; }
  // If so, one that a stop interrupts is left to the run's next start, and the round's record too.
  bool NeedsEveryEvaluation() const {
    return plan_.goal.chosen || plan_.goal.patience || plan_.deterministic;
  }
  void EndAttempt(std::optional<std::string> failure);
  // Why a run whose attempt has just failed should not try again; nothing if it should.
  std::optional<Error> WhyGiveUp(const RoundRecord& record) const;
  void Judge(const RoundRecord& record);
  void EndRun(Status outcome);
  void Dismiss(ConnectionId connection);
  CoordinatorState Snapshot() const;

  // The first model, and its layout (first_model.cc).
  void StepFetching();
  bool AskForParameters();
  void AdoptInitialModel();
  void SettleLayout();

  // Who takes part in an attempt, and when enough have (cohorts.cc).
  void StepRefreshing();
  void StepForming();
  void AskForFreshProperties();
  void AskAgainWhoWasUnfit();
  std::vector<std::string> KeysNobodyHas() const;
  Selection DrawCohort() const;
  // Why the attempt cannot start yet; nothing if it can.
  std::optional<std::string> WhyNoCohort();
  // Who is there to choose from.
  std::string DescribeFleet() const;
  // Why `count` clients or updates cannot make a round; nothing if they can.
  std::optional<std::string> Shortfall(size_t count) const;
  // Stops waiting for the rest of an over-selected cohort, if the round has what it wants.
  void CloseIfFull();
  void CountFailures();
  void CountUse(const RoundRecord& record);

  // What comes between attempts, which may be an operator's to say (orders.cc).
  void Proceed();
  void On(const event::CommandReceived& ordered);
  void On(const event::StopRequested&);
  std::optional<Error> WhyNoOrder() const;
  bool IsEnding() const { return stop_deadline_ || interrupted_ || phase_ >= Phase::kDraining; }
  CommandResult Accomplished() const;
  void ReplyToCommand(Result<CommandResult> result);
  void BeginPoll();
  void StepPolling();

  // What it tells of itself (situation.cc).
  void Remind();
  std::string WaitingFor() const;
  TimePoint EndOfWait() const;
  RoundRecord AttemptUpTo(TimePoint now) const;
  RunState State() const;

  template <typename... Args>
  void Say(LogLevel level, fmt::format_string<Args...> format, Args&&... args) {
    effects_.emplace_back(effect::Say{level, fmt::format(format, std::forward<Args>(args)...)});
  }

  const RunPlan plan_;
  TimePoint now_;
  std::vector<Effect> effects_;
  const bool resumed_;
  CoordinatorState progress_;  // Less the fleet, which is next.
  ClientRegistry fleet_;
  ReconnectGrace redials_;
  uint64_t tasks_ = 0;

  Phase phase_ = Phase::kGathering;
  uint64_t phases_entered_ = 0;
  TimePoint phase_start_;
  std::optional<TimePoint> deadline_;
  TimePoint next_reminder_;
  TimePoint next_asking_ = TimePoint::max();  // Of those whom --require keeps from a round.
  std::set<ConnectionId> awaited_;            // Those whose answer the phase is waiting for.
  std::optional<TaskId> commit_;              // The model that is on its way to disk.
  std::optional<TaskId> server_evaluation_;   // Awaited.

  TimePoint join_deadline_;
  InitialParameters parameters_{plan_.tolerated};
  bool starts_empty_ = false;                  // The first model has no tensors.
  std::map<std::string, Proposal> proposals_;  // Of the attempt.
  std::string last_dominant_;                  // The client whose weight was last warned of.
  bool has_gathered_ = false;
  bool has_model_ = false;
  uint64_t model_round_ = progress_.round;  // Ahead of that while the model is being evaluated.
  std::vector<std::string> late_;           // Since the last attempt.
  std::optional<RoundRecord> attempt_;
  TimePoint attempt_start_;
  std::optional<std::string> obstacle_;  // To its cohort.
  size_t excused_attempts_ = 0;          // At this round.
  Quorum quorum_{plan_};
  bool found_evaluator_ = false;   // In the attempt's cohort.
  std::set<std::string> cut_off_;  // Lost their connection before answering the attempt's fit.

  std::optional<OpenCommand> order_;
  EvaluationRecord poll_;
  std::set<ConnectionId> unpolled_;  // Still busy with something else.

  std::optional<TimePoint> stop_deadline_;  // For the open work, once a stop is ordered.
  bool interrupted_ = false;
  Status outcome_;
  RunState failed_state_ = RunState::kFailed;  // If that is an error.
};

}  // namespace fedagg

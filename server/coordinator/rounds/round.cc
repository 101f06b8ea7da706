#include "server/coordinator/rounds/round.h"

#include <algorithm>
#include <utility>

#include "core/text/text.h"
#include "server/coordinator/task_results.h"

namespace fedagg {

Round::Round(const Parts& parts, Phase first, Duration timeout)
    : RunStage(parts.step, first, timeout),
      plan_(parts.plan),
      step_(parts.step),
      clients_(parts.clients),
      membership_(parts.membership),
      progress_(parts.progress),
      start_(parts.step.now()) {}

void Round::Resume(bool interrupted) {
  interrupted_ = interrupted;
  record_ = progress_.ResumeAttempt();
  const std::chrono::duration<double> spent(std::clamp(record_.seconds.total(), 0.0, 1e9));
  start_ -= std::chrono::round<Duration>(spent);
  BeginEvaluation();
}

void Round::FailTraining(std::string reason) {
  // The next attempt will not ask the client that has no fit, so it may succeed.
  if (found_evaluator_) progress_.AllowExtraAttempt();
  step_.Emit(effect::DiscardUpdates{});
  EndAttempt(std::move(reason));
}

void Round::BeginAggregation() {
  if (plan_.weight_cap) {
    ComputeShares(record_.fit, *plan_.weight_cap);
    progress_.WarnOfDominantClient(record_);
  }
  progress_.privacy().Charge(record_);
  record_.privacy = progress_.privacy().Describe();
  timer().Enter(Phase::kAggregating, std::nullopt);
  commit_ = step_.NewTaskId();
  CoordinatorState next = progress_.StateToSave();
  next.round = record_.round;
  next.failed_attempts = 0;
  next.unevaluated = record_;
  step_.Emit(effect::Aggregate{*commit_, std::move(next), record_.step_scale.value_or(1)});
}

void Round::OnModelCommitted(const event::ModelCommitted& committed) {
  if (commit_ != committed.task) return;
  commit_.reset();
  progress_.OnModelCommitted(record_.round);
  ApplyOutcome(committed.rule, record_);
  record_.seconds.save = committed.save_seconds;
  record_.seconds.aggregate = std::max(0.0, timer().seconds() - committed.save_seconds);
  BeginEvaluation();
}

void Round::OnAggregationFailed(const event::AggregationFailed& failed) {
  if (commit_ != failed.task) return;
  record_.seconds.aggregate = timer().seconds();
  if (failed.is_transient) progress_.AllowExtraAttempt();
  EndAttempt(failed.reason);
}

void Round::BeginEvaluation() {
  if (interrupted_) return NeedsEveryEvaluation() ? EndRun() : EndAttempt(std::nullopt);
  timer().Enter(Phase::kEvaluating, plan_.round_timeout);
  evaluation_.emplace(plan_, step_, clients_,
                      TaskGroup::Spec{TaskKind::kEvaluate, record_.round, start_});
  if (!plan_.EvaluatesIn(record_.round)) return;
  for (const std::string& name : ClientsToEvaluate()) {
    if (Connection* connection = clients_.Find(name)) evaluation_->AskIfFree(*connection);
  }
}

std::set<std::string> Round::ClientsToEvaluate() const {
  std::set<std::string> names;
  if (plan_.evaluate_on_all && plan_.evaluation_share) return SampleOfEvaluators();
  if (plan_.evaluate_on_all) {
    for (const auto& [id, connection] : clients_.connections()) names.insert(connection.name);
    return names;
  }
  for (const std::string& name : record_.selected) {
    if (AsksRejectedClientsToEvaluate() || record_.fit.accepted.contains(name)) names.insert(name);
  }
  for (std::string& name : clients_.EvaluateOnlyClients()) names.insert(std::move(name));
  return names;
}

// Each name draws its own number, so the sample does not depend on the order in which they joined.
std::set<std::string> Round::SampleOfEvaluators() const {
  const Random random = Random(plan_.seed).Fork("evaluation").Fork(record_.round);
  std::vector<std::pair<uint64_t, std::string>> drawn;
  for (const auto& [id, connection] : clients_.connections()) {
    if (!connection.introduced || !connection.evaluates || connection.profile.unmet) continue;
    drawn.emplace_back(random.Fork(connection.name).Next(), connection.name);
  }
  std::ranges::sort(drawn);
  drawn.resize(std::min(drawn.size(), plan_.evaluation_share->Of(drawn.size())));
  std::set<std::string> names;
  for (auto& [number, name] : drawn) names.insert(std::move(name));
  return names;
}

// True if every round must be evaluated. If the server stops during an evaluation, it repeats the
// evaluation after the restart, and writes the round's record then.
bool Round::NeedsEveryEvaluation() const {
  return plan_.monitored.is_requested() || plan_.evaluator == Evaluator::kHook ||
         membership_.needs_every_evaluation();
}

void Round::AdvancePhase() {
  if (!evaluation_ || !evaluation_->Advance(timer().expired())) return;
  record_.seconds.evaluate = timer().seconds();
  record_.server = evaluation_->server();
  evaluation_->collected().AddTo(record_.evaluation, record_.timeline);
  evaluation_.reset();
  if (!record_.evaluation.accepted.empty() && !HasExamples(record_.evaluation)) {
    step_.Warn("round {}: no loss, as num_examples is 0 in every evaluation", record_.round);
  }
  EndAttempt(std::nullopt);
}

void Round::EndAttempt(std::optional<std::string> failure) {
  record_.failure = std::move(failure);
  FinishResults(record_.fit);
  FinishResults(record_.evaluation);
  if (plan_.privacy) {
    for (auto& [name, result] : record_.fit.accepted) result.examples = ClientResult::kWithheld;
  }
  if (interrupted_ && record_.failure) {
    for (const std::string& name : record_.selected) --clients_.ChangeHistory(name).selected;
    UndoStats();
  } else {
    for (const std::string& name : record_.selected) {
      ClientRecord& history = clients_.ChangeHistory(name);
      ++(record_.fit.accepted.contains(name) ? history.accepted : history.rejected);
    }
  }
  const auto give_up = record_.failure && !interrupted_ ? WhyGiveUp() : std::nullopt;
  progress_.EndAttempt(std::move(record_), interrupted_);
  if (give_up) {
    EndRun(*give_up);
  } else {
    Finish();
  }
}

// Why the run should not try again after this failed attempt. Nothing if it should try again.
std::optional<Error> Round::WhyGiveUp() const {
  const auto& rejected = record_.fit.rejected;
  const std::string cause =
      rejected.empty() ? ""
                       : fmt::format(" ({}: {})", rejected.front().client, rejected.front().reason);
  if (found_evaluator_) {
    const ClientRegistry::Counts counts = clients_.Count();
    if (counts.evaluators == counts.introduced) return Fail("no client can train{}", cause);
  }
  const bool may_retry = progress_.MayRetryAfter(record_.attempt);
  // Flower's clients exit if they cannot take an empty list. Then no client is left to wait for.
  if (progress_.started_empty() && record_.round == 1 &&
      (!may_retry || clients_.ConnectedOrReconnecting() == 0)) {
    return Fail(
        "round 1 started from an empty list, and made no model{}; --initial-model starts from a "
        "file instead",
        cause);
  }
  if (may_retry) return std::nullopt;
  return Fail("round {} failed {} in a row: {}{}", record_.round,
              Pluralize(record_.attempt, "time"), *record_.failure, cause);
}

void Round::Interrupt(const std::string& reason, bool) {
  interrupted_ = true;
  if (commit_) return;  // The record must say whether the model changed, so wait for the commit.
  if (CollectsUpdates(phase())) {
    StopTraining(reason);
    step_.Emit(effect::DiscardUpdates{});
    EndAttempt(reason);
  } else if (evaluation_ && !NeedsEveryEvaluation()) {
    evaluation_->Stop(reason);
  } else {
    EndRun();
  }
}

void Round::OnLeft(const Connection& connection, const std::string& reason) {
  if (evaluation_) evaluation_->OnLeft(connection, reason);
}

bool Round::OnAnswer(Connection& connection, const OpenTask& task, const Answer& answer) {
  return evaluation_ && evaluation_->OnAnswer(connection, task, answer);
}

void Round::OnModelEvaluated(const event::ModelEvaluated& evaluated) {
  if (evaluation_) evaluation_->OnModelEvaluated(evaluated);
}

std::string Round::WaitingFor() const {
  if (evaluation_) return evaluation_->WaitingFor();
  if (commit_) return fmt::format("the model of round {} to be made and saved", record_.round);
  return WaitingForUpdates();
}

RoundRecord Round::RecordAt(TimePoint now) const {
  RoundRecord record = record_;
  AddOpenFits(record);
  const double seconds = timer().SecondsAt(now);
  if (CollectsUpdates(phase())) {
    record.seconds.fit += seconds;
  } else if (evaluation_) {
    record.seconds.evaluate += seconds;
    record.server = evaluation_->server();
    evaluation_->collected().AddTo(record.evaluation, record.timeline);
  } else {
    (commit_ ? record.seconds.aggregate : record.seconds.wait) += seconds;
  }
  for (TaskSpan& span : record.timeline) {
    if (span.end == TaskEnd::kOpen) span.execute = Seconds(now - start_) - span.start;
  }
  return record;
}

}  // namespace fedagg

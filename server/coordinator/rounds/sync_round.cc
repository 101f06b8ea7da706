#include "server/coordinator/rounds/sync_round.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "core/text/text.h"
#include "core/text/units.h"
#include "server/coordinator/fleet_status.h"
#include "server/coordinator/task_results.h"
#include "server/coordinator/tasks.h"
#include "server/selection/cohort.h"

namespace fedagg {
namespace {

// Moves a task group's results into `results`, and its spans to the end of `timeline`.
void AddToRecord(TaskGroup::Collected collected, TaskResults& results,
                 std::vector<TaskSpan>& timeline) {
  results = std::move(collected.results);
  std::ranges::move(collected.timeline, std::back_inserter(timeline));
}

}  // namespace

SyncRound::SyncRound(const RunPlan& plan, StepContext& step, ClientRegistry& clients,
                     Membership& membership, RunProgress& progress)
    : RunStage(step, Phase::kRefreshing, plan.properties_timeout),
      plan_(plan),
      step_(step),
      clients_(clients),
      membership_(membership),
      progress_(progress),
      start_(step.now()),
      refresh_(plan, step, clients) {}

void SyncRound::Begin() {
  record_ = progress_.BeginAttempt();
  refresh_.AskDueClients(record_.round, record_.attempt > 1);
}

void SyncRound::Resume(bool interrupted) {
  interrupted_ = interrupted;
  record_ = progress_.ResumeAttempt();
  const std::chrono::duration<double> spent(std::clamp(record_.seconds.total(), 0.0, 1e9));
  start_ -= std::chrono::round<Duration>(spent);
  BeginEvaluation();
}

void SyncRound::AdvancePhase() {
  if (phase() == Phase::kRefreshing) return AdvanceRefreshing();
  if (phase() == Phase::kForming) return AdvanceForming();
  if (phase() == Phase::kFitting) return AdvanceFitting();
  if (phase() == Phase::kEvaluating) return AdvanceEvaluating();
}

void SyncRound::AdvanceRefreshing() {
  if (!refresh_.awaited().empty() && !timer().expired()) return;
  refresh_.GiveUp();
  record_.seconds.wait = timer().seconds();
  timer().Enter(Phase::kForming, plan_.round_timeout);
}

void SyncRound::AdvanceForming() {
  const Membership::Attempt attempt{record_.round, record_.attempt, progress_.fair_credit()};
  const ClientRegistry::Counts counts = clients_.Count();
  why_no_cohort_ = membership_.CheckCohort(attempt, counts);
  const bool ready = !why_no_cohort_;
  next_refresh_ = ready || timer().expired() ? TimePoint::max() : refresh_.AskIneligibleClients();

  // A full cohort does not wait for clients that are reconnecting.
  if (ready && counts.free >= plan_.clients_per_round.value_or(SIZE_MAX)) {
    clients_.reconnects().GiveUp();
  }
  if (!timer().ShouldEnd(ready, clients_.reconnects())) return;
  record_.seconds.wait += timer().seconds();
  record_.selection = membership_.DrawCohort(attempt);
  if (!ready) {
    return FailWithoutCohort(fmt::format("no cohort after {}: {}; {}",
                                         FormatDuration(plan_.round_timeout), *why_no_cohort_,
                                         DescribeFleet(clients_, plan_.selection)));
  }
  if (plan_.selection.by_hook) return AskHookForCohort();
  WarnOfSmallCohort(counts);
  BeginTraining();
}

void SyncRound::AskHookForCohort() {
  timer().Enter(Phase::kSelecting, std::nullopt);
  selection_ = step_.NewTaskId();
  effect::SelectCohort request{*selection_, record_.round};
  record_.selection.policy = "hook";
  for (auto& [name, selected] : record_.selection.chosen) {
    selected.reason = "selected by the hook";
    request.clients.push_back({name, clients_.History(name)});
  }
  step_.Emit(std::move(request));
}

void SyncRound::OnCohortSelected(const event::CohortSelected& selected) {
  if (selection_ != selected.task) return;
  selection_.reset();
  record_.seconds.wait += timer().seconds();
  Selection& selection = record_.selection;
  PassOver(selection, "not selected by the hook",
           [&](const std::string& name) { return !selected.names.contains(name); });
  const size_t wanted = selection.chosen.size();
  PassOver(selection, "left while the hook ran", [&](const std::string& name) {
    const Connection* connection = clients_.Find(name);
    return connection == nullptr || connection->task || connection->profile.unmet;
  });
  if (selection.chosen.size() < wanted && membership_.whole_cohort_rule()) {
    return timer().Enter(Phase::kForming, plan_.round_timeout);
  }
  membership_.quorum().LimitCohortSize(wanted);
  if (const auto too_few = membership_.quorum().WhyTooFew(selection.chosen.size())) {
    return FailWithoutCohort(fmt::format("the select hook gave {}, but {}",
                                         Pluralize(selection.chosen.size(), "client"), *too_few));
  }
  BeginTraining();
}

void SyncRound::FailWithoutCohort(std::string reason) {
  PassOver(record_.selection, "too few for a round", [](const std::string&) { return true; });
  ShortenLists(record_.selection);
  EndAttempt(std::move(reason));
}

void SyncRound::WarnOfSmallCohort(const ClientRegistry::Counts& counts) {
  const size_t chosen = record_.selection.chosen.size();
  const size_t expected =
      std::min(plan_.min_clients, plan_.CohortSize(counts.eligible).value_or(SIZE_MAX));
  if (chosen + counts.unmet + counts.evaluators < expected) {
    step_.Warn("round {} has only {}", record_.round, Pluralize(chosen, "client"));
  }
}

void SyncRound::BeginTraining() {
  timer().Enter(Phase::kFitting, plan_.round_timeout);
  ShortenLists(record_.selection);
  for (const auto& [name, selected] : record_.selection.chosen) {
    record_.selected.push_back(name);
    stats_before_[name] = clients_.History(name).stats;
  }
  training_.emplace(plan_, step_, clients_, membership_, record_.selection, record_.round, start_);
}

void SyncRound::AdvanceFitting() {
  if (!training_->Advance(timer().expired())) return;
  std::optional<std::string> failure = training_->WhyNoModel();
  EndTraining();
  if (!failure) return BeginAggregation();

  // The next cohort will not contain the client that has no fit, so it may succeed.
  if (found_evaluator_) progress_.AllowExtraAttempt();
  step_.Emit(effect::DiscardUpdates{});
  EndAttempt(std::move(failure));
}

void SyncRound::EndTraining() {
  record_.seconds.fit = timer().seconds();
  found_evaluator_ = training_->found_evaluator();
  AddToRecord(std::move(*training_).collected(), record_.fit, record_.timeline);
  training_.reset();
}

void SyncRound::BeginAggregation() {
  if (plan_.weight_cap) {
    ComputeShares(record_.fit, *plan_.weight_cap);
    progress_.WarnOfDominantClient(record_);
  }
  timer().Enter(Phase::kAggregating, std::nullopt);
  commit_ = step_.NewTaskId();
  CoordinatorState next = progress_.StateToSave();
  next.round = record_.round;
  next.failed_attempts = 0;
  next.unevaluated = record_;
  step_.Emit(effect::Aggregate{*commit_, std::move(next)});
}

void SyncRound::OnModelCommitted(const event::ModelCommitted& committed) {
  if (commit_ != committed.task) return;
  commit_.reset();
  progress_.OnModelCommitted(record_.round);
  record_.rule = committed.rule;
  record_.seconds.save = committed.save_seconds;
  record_.seconds.aggregate = std::max(0.0, timer().seconds() - committed.save_seconds);
  BeginEvaluation();
}

void SyncRound::OnAggregationFailed(const event::AggregationFailed& failed) {
  if (commit_ != failed.task) return;
  record_.seconds.aggregate = timer().seconds();
  if (failed.is_transient) progress_.AllowExtraAttempt();
  EndAttempt(failed.reason);
}

void SyncRound::BeginEvaluation() {
  if (interrupted_) return NeedsEveryEvaluation() ? EndRun() : EndAttempt(std::nullopt);
  timer().Enter(Phase::kEvaluating, plan_.round_timeout);
  evaluation_.emplace(plan_, step_, clients_,
                      TaskGroup::Spec{TaskKind::kEvaluate, record_.round, start_});
  if (!plan_.EvaluatesIn(record_.round)) return;
  for (const std::string& name : ClientsToEvaluate()) {
    if (Connection* connection = clients_.Find(name)) evaluation_->AskIfFree(*connection);
  }
}

std::set<std::string> SyncRound::ClientsToEvaluate() const {
  std::set<std::string> names;
  if (plan_.evaluate_on_all && plan_.evaluation_share) return SampleOfEvaluators();
  if (plan_.evaluate_on_all) {
    for (const auto& [id, connection] : clients_.connections()) names.insert(connection.name);
    return names;
  }
  // An over-selected round asks only the clients whose update it accepted. Otherwise it would wait
  // for the slow clients after all.
  for (const std::string& name : record_.selected) {
    if (plan_.selection.over_select <= 1 || record_.fit.accepted.contains(name)) names.insert(name);
  }
  for (std::string& name : clients_.EvaluateOnlyClients()) names.insert(std::move(name));
  return names;
}

// Each name draws its own number, so the sample does not depend on the order in which they joined.
std::set<std::string> SyncRound::SampleOfEvaluators() const {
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
bool SyncRound::NeedsEveryEvaluation() const {
  return plan_.monitored.is_requested() || plan_.evaluator == Evaluator::kHook ||
         membership_.needs_every_evaluation();
}

void SyncRound::AdvanceEvaluating() {
  if (!evaluation_->Advance(timer().expired())) return;
  record_.seconds.evaluate = timer().seconds();
  record_.server = evaluation_->server();
  AddToRecord(std::move(*evaluation_).collected(), record_.evaluation, record_.timeline);
  evaluation_.reset();
  if (!record_.evaluation.accepted.empty() && !HasExamples(record_.evaluation)) {
    step_.Warn("round {}: no loss, as num_examples is 0 in every evaluation", record_.round);
  }
  EndAttempt(std::nullopt);
}

void SyncRound::EndAttempt(std::optional<std::string> failure) {
  record_.failure = std::move(failure);
  FinishResults(record_.fit);
  FinishResults(record_.evaluation);
  UpdateHistories();
  const auto give_up = record_.failure && !interrupted_ ? WhyGiveUp() : std::nullopt;
  progress_.EndAttempt(std::move(record_), interrupted_);
  if (give_up) {
    EndRun(*give_up);
  } else {
    Finish();
  }
}

// An attempt that is cut short leaves no trace, so that a resumed run chooses the cohorts that it
// would have chosen without the interruption.
void SyncRound::UpdateHistories() {
  for (const std::string& name : record_.selected) {
    ClientRecord& history = clients_.ChangeHistory(name);
    if (interrupted_ && record_.failure) {
      --history.selected;
      history.stats = stats_before_.at(name);
    } else {
      ++(record_.fit.accepted.contains(name) ? history.accepted : history.rejected);
    }
  }
}

// Why the run should not try again after this failed attempt. Nothing if it should try again.
std::optional<Error> SyncRound::WhyGiveUp() const {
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

bool SyncRound::HasOpenWork() const { return training_ || commit_ || evaluation_; }

void SyncRound::Interrupt(const std::string& reason, bool) {
  interrupted_ = true;
  if (commit_) return;  // The record must say whether the model changed, so wait for the commit.
  if (training_) {
    training_->Stop(reason);
    EndTraining();
    step_.Emit(effect::DiscardUpdates{});
    EndAttempt(reason);
  } else if (evaluation_ && !NeedsEveryEvaluation()) {
    evaluation_->Stop(reason);
  } else {
    EndRun();
  }
}

void SyncRound::OnIntroduced(Connection& connection) {
  if (training_) training_->OnIntroduced(connection);
}

void SyncRound::OnLeft(const Connection& connection, const std::string& reason) {
  refresh_.StopWaitingFor(connection.id);
  if (training_) training_->OnLeft(connection, reason);
  if (evaluation_) evaluation_->OnLeft(connection, reason);
}

bool SyncRound::OnAnswer(Connection& connection, const OpenTask& task, const Answer& answer) {
  if (training_) return training_->OnAnswer(connection, task, answer);
  if (evaluation_) return evaluation_->OnAnswer(connection, task, answer);
  return refresh_.StopWaitingFor(connection.id);
}

void SyncRound::OnModelEvaluated(const event::ModelEvaluated& evaluated) {
  if (evaluation_) evaluation_->OnModelEvaluated(evaluated);
}

std::string SyncRound::WaitingFor() const {
  if (training_) return training_->WaitingFor();
  if (evaluation_) return evaluation_->WaitingFor();
  if (selection_) return fmt::format("the hook to select the cohort of round {}", record_.round);
  if (commit_) return fmt::format("the model of round {} to be made and saved", record_.round);
  if (!refresh_.awaited().empty()) return ListOpenTasks(refresh_.awaited(), clients_);
  return fmt::format("clients for round {}: {}; {}", record_.round, why_no_cohort_.value_or(""),
                     DescribeFleet(clients_, plan_.selection));
}

RoundRecord SyncRound::RecordAt(TimePoint now) const {
  RoundRecord record = record_;
  const double seconds = timer().SecondsAt(now);
  if (training_) {
    record.seconds.fit += seconds;
    AddToRecord(training_->collected(), record.fit, record.timeline);
  } else if (evaluation_) {
    record.seconds.evaluate += seconds;
    record.server = evaluation_->server();
    AddToRecord(evaluation_->collected(), record.evaluation, record.timeline);
  } else {
    (commit_ ? record.seconds.aggregate : record.seconds.wait) += seconds;
  }
  for (TaskSpan& span : record.timeline) {
    if (span.end == TaskEnd::kOpen) span.execute = Seconds(now - start_) - span.start;
  }
  return record;
}

}  // namespace fedagg

// How a run moves from phase to phase.

#include "server/coordinator/coordinator.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <utility>

#include "core/text/text.h"
#include "core/text/units.h"
#include "server/coordinator/early_stopping.h"
#include "server/coordinator/round_queries.h"
#include "server/coordinator/task_results.h"

namespace fedagg {

using enum LogLevel;

Coordinator::Coordinator(RunPlan plan, TimePoint now, std::optional<CoordinatorState> resumed)
    : plan_(std::move(plan)),
      now_(now),
      resumed_(resumed.has_value()),
      progress_(std::move(resumed).value_or(CoordinatorState{})),
      fleet_(std::exchange(progress_.fleet, {}), std::exchange(progress_.retired, {})),
      redials_(progress_.connected, now),
      join_deadline_(now + plan_.join_timeout) {
  if (plan_.wait_for_commands) {
    Enter(Phase::kIdle, std::nullopt);
  } else if (IsComplete(progress_, plan_)) {
    Enter(Phase::kDraining, plan_.shutdown_timeout);
  } else {
    Enter(Phase::kGathering, plan_.join_timeout);
  }
  next_reminder_ = now;
}

std::vector<Effect> Coordinator::Step(TimePoint now, const Event& event) {
  if (phase_ == Phase::kFinished) return {};
  now_ = now;
  const size_t connected = fleet_.size();
  if (stop_deadline_ && now_ >= *stop_deadline_) Interrupt("stopped by a command");
  std::visit([this](const auto& happened) { On(happened); }, event);
  Advance();
  if (phase_ == Phase::kGathering && fleet_.size() != connected) {
    next_reminder_ = std::min(next_reminder_, now_ + kJoinReminder);
  }
  Remind();
  return std::exchange(effects_, {});
}

std::optional<TimePoint> Coordinator::NextWakeUp() const {
  if (!deadline_) return std::nullopt;
  return std::min({EndOfWait(), next_reminder_, next_asking_});
}

void Coordinator::Advance() {
  for (uint64_t seen = 0; std::exchange(seen, phases_entered_) != phases_entered_;) {
    switch (phase_) {
        // clang-format off
      case Phase::kGathering:  StepGathering();  break;
      case Phase::kSurveying:  StepSurveying();  break;
      case Phase::kFetching:   StepFetching();   break;
      case Phase::kRefreshing: StepRefreshing(); break;
      case Phase::kForming:    StepForming();    break;
      case Phase::kFitting:    StepFitting();    break;
      case Phase::kEvaluating: StepEvaluating(); break;
      case Phase::kPolling:    StepPolling();    break;
      case Phase::kDraining:   StepDraining();   break;
      default:                                   break;  // Only an event ends the others.
        // clang-format on
    }
  }
}

void Coordinator::StepGathering() {
  if (fleet_.size() >= plan_.min_clients) {
    Enter(Phase::kSurveying, plan_.properties_timeout);
    for (const auto& [id, connection] : fleet_.connections()) {
      if (!connection.introduced) awaited_.insert(id);
    }
  } else if (Expired()) {
    EndRun(Fail("only {} of {} clients joined within the --join-timeout of {}", fleet_.size(),
                plan_.min_clients, FormatDuration(plan_.join_timeout)));
  }
}

void Coordinator::StepSurveying() {
  if (fleet_.size() < plan_.min_clients) return Enter(Phase::kGathering, join_deadline_ - now_);
  if (!MayGoOn(awaited_.empty())) return;
  if (plan_.deterministic && !resumed_) {
    if (const size_t named = fleet_.Count().introduced; named < plan_.min_clients) {
      if (!Expired()) return;
      return EndRun(Fail("only {} of {} clients told their names within the --properties-timeout",
                         named, plan_.min_clients));
    }
    for (const auto& [id, connection] : fleet_.connections()) {
      if (connection.introduced) progress_.members.insert(connection.name);
    }
  }
  for (const std::string& sentence : KeysNobodyHas()) Say(kWarning, "{}", sentence);
  for (const ConnectionId id : awaited_) {
    const Connection& silent = *fleet_.Find(id);
    Say(kWarning, "{} at {} told no properties within {}; it gets no task until it does",
        silent.name, silent.peer, FormatDuration(plan_.properties_timeout));
  }
  effect::ShowFleet show;
  for (const std::string& name : fleet_.StrongestFirst()) {
    std::string& note = show.strongest_first.emplace_back(name, fleet_.History(name)).second.note;
    const Profile& profile = fleet_.Find(name)->profile;
    if (!profile.unmet && fleet_.History(name).trains) quorum_.Expect(name);
    if (note.empty() && profile.unmet) note = "left out by --require";
    if (note.empty() && !profile.hardware_class.empty()) note = "class " + profile.hardware_class;
  }
  effects_.emplace_back(std::move(show));
  has_gathered_ = true;
  if (has_model_) return Proceed();
  if (plan_.has_initial_model || resumed_) return AdoptInitialModel();
  Enter(Phase::kFetching, plan_.round_timeout);
}

void Coordinator::StepFitting() {
  if (plan_.deterministic && !cut_off_.empty() && !Expired()) return;
  const bool all_answered = awaited_.empty() && cut_off_.empty();
  CloseIfFull();
  if (!CloseTasks()) return;
  SettleLayout();
  CountFailures();
  attempt_->seconds.fit = Seconds(now_ - phase_start_);
  const auto& accepted = attempt_->fit.accepted;
  std::optional<std::string> failure;
  if (const auto shortfall = Shortfall(accepted.size())) {
    failure = fmt::format("{} of {} accepted, but {}", accepted.size(),
                          Pluralize(attempt_->selected.size(), "update"), *shortfall);
  } else if (plan_.deterministic && !all_answered) {
    failure = "--deterministic needs an answer from the whole cohort";
  } else if (!HasExamples(attempt_->fit)) {
    failure = "num_examples is 0 in every accepted update";
  }
  if (failure) {
    if (found_evaluator_) ++excused_attempts_;  // The next cohort will be of clients that train.
    effects_.emplace_back(effect::DiscardUpdates{});
    return EndAttempt(std::move(failure));
  }
  WeighUpdates();
  Enter(Phase::kAggregating, std::nullopt);
  commit_ = NewTask();
  CoordinatorState next = Snapshot();
  next.round = attempt_->round;
  next.failed_attempts = 0;
  next.unevaluated = attempt_;
  effects_.emplace_back(effect::Aggregate{*commit_, std::move(next)});
}

void Coordinator::WeighUpdates() {
  if (!plan_.weight_cap) return;
  NoteShares(attempt_->fit, *plan_.weight_cap);
  const auto dominant = DominantClient(*attempt_);
  if (!dominant || std::exchange(last_dominant_, dominant->first) == dominant->first) return;
  Say(kWarning,
      "round {}: {} claims {:.4g}% of the weight by its num_examples; --rule-option max_weight=N "
      "caps that",
      attempt_->round, dominant->first, 100 * dominant->second);
}

void Coordinator::StepEvaluating() {
  if (!CloseEvaluations()) return;
  attempt_->seconds.evaluate = Seconds(now_ - phase_start_);
  if (!attempt_->evaluation.accepted.empty() && !HasExamples(attempt_->evaluation)) {
    Say(kWarning, "round {}: no loss, as num_examples is 0 in every evaluation", attempt_->round);
  }
  EndAttempt(std::nullopt);
}

void Coordinator::StepDraining() {
  if (!outcome_.ok()) redials_.GiveUp();
  if (!MayGoOn(fleet_.size() == 0)) return;
  for (const auto& [id, connection] : fleet_.connections()) {
    if (connection.task) {
      Say(kWarning, "stopping although {} has not finished {}", connection.name,
          NameOf(connection.task->kind));
      Dismiss(id);
    } else if (outcome_.ok()) {
      Say(kWarning, "stopping although {} has not left; the run's next start tells it again",
          connection.name);
    }
  }
  Enter(Phase::kFinished, std::nullopt);
  if (attempt_) effects_.emplace_back(effect::SaveFleet{fleet_.record()});
  effects_.emplace_back(effect::Finish{outcome_, fleet_.size() == 0, State()});
}

void Coordinator::Enter(Phase phase, std::optional<Duration> timeout) {
  phase_ = phase;
  ++phases_entered_;
  phase_start_ = now_;
  deadline_ = timeout ? std::optional(now_ + *timeout) : std::nullopt;
  next_reminder_ = now_ + kFirstReminder;
  next_asking_ = TimePoint::max();
  redials_.ClearDeadline();
  awaited_.clear();
  unpolled_.clear();
  commit_.reset();
  server_evaluation_.reset();
}

bool Coordinator::CloseTasks() {
  if (!awaited_.empty() && !Expired()) return false;
  RejectAwaited(TaskEnd::kTimeout, "no answer within " + FormatDuration(plan_.round_timeout));
  return true;
}

bool Coordinator::CloseEvaluations() {
  if ((server_evaluation_ && !Expired()) || !CloseTasks()) return false;
  if (server_evaluation_) {
    On(event::ModelEvaluated{
        *server_evaluation_,
        {.failure = "no answer within " + FormatDuration(plan_.round_timeout)}});
  }
  return true;
}

bool Coordinator::MayGoOn(bool ready) {
  if (ready && !Expired()) return !redials_.ShouldWait(now_);
  redials_.ClearDeadline();
  return Expired();
}

void Coordinator::Assign(Connection& connection, TaskKind kind) {
  FEDAGG_CHECK(!connection.task);
  connection.task = {NewTask(), kind, now_};
  const bool surveyed = phase_ == (connection.introduced ? Phase::kRefreshing : Phase::kSurveying);
  if (kind != TaskKind::kProperties || surveyed) awaited_.insert(connection.id);

  ScalarMap config;
  if (kind == TaskKind::kFit) {
    config = FitConfigFor(connection.profile, plan_.selection, plan_.fit_config);
  }
  // Flower's clients get a sync as an evaluation, and may read the same keys.
  if (kind == TaskKind::kEvaluate || kind == TaskKind::kSync) config = plan_.evaluate_config;
  if (CarriesModel(kind)) {
    const auto round = static_cast<int64_t>(RoundAtHand());
    config[std::string(kRoundKey)] = round;
    for (const std::string& key : plan_.round_keys) config[key] = round;
  }
  if (CarriesModel(kind) && phase_ != Phase::kPolling) {
    connection.task->span = attempt_->timeline.size();
    attempt_->timeline.push_back({connection.name, kind, Seconds(now_ - attempt_start_)});
  }
  effects_.emplace_back(
      effect::Assign{connection.id, connection.task->id, kind, std::move(config)});
}

void Coordinator::Continue() {
  has_model_ = true;
  if (progress_.unevaluated) {
    attempt_ = std::exchange(progress_.unevaluated, std::nullopt);
    const std::chrono::duration<double> spent(std::clamp(attempt_->seconds.total(), 0.0, 1e9));
    attempt_start_ = now_ - std::chrono::round<Duration>(spent);
    return BeginEvaluation();
  }
  excused_attempts_ = progress_.failed_attempts;  // Whoever restarted us has had their say.
  Proceed();
}

void Coordinator::BeginAttempt() {
  attempt_ = RoundRecord{.round = progress_.round + 1, .attempt = progress_.failed_attempts + 1};
  attempt_->late = std::exchange(late_, {});
  attempt_start_ = now_;
  proposals_.clear();
  found_evaluator_ = false;
  Enter(Phase::kRefreshing, plan_.properties_timeout);
  AskForFreshProperties();
}

void Coordinator::BeginEvaluation() {
  if (interrupted_ && NeedsEveryEvaluation()) return EndRun(outcome_);
  Enter(Phase::kEvaluating, plan_.round_timeout);
  if (interrupted_) return;
  EvaluateOnServer();
  if (plan_.evaluate_every == 0 || attempt_->round % plan_.evaluate_every != 0) return;
  for (const std::string& name : Evaluators()) {
    Connection* connection = fleet_.Find(name);
    if (connection != nullptr && !connection->task && connection->evaluates &&
        !connection->profile.unmet) {
      Assign(*connection, TaskKind::kEvaluate);
    }
  }
}

std::set<std::string> Coordinator::Evaluators() const {
  std::set<std::string> names;
  for (const std::string& name : attempt_->selected) {
    // Or the round would wait for the slow after all.
    if (plan_.selection.over_select <= 1 || attempt_->fit.accepted.contains(name))
      names.insert(name);
  }
  for (const auto& [id, connection] : fleet_.connections()) {
    if (plan_.evaluate_on_all || !fleet_.record().clients.at(connection.name).trains)
      names.insert(connection.name);
  }
  return names;
}

void Coordinator::EvaluateOnServer() {
  if (!plan_.server_evaluates) return;
  server_evaluation_ = NewTask();
  effects_.emplace_back(effect::EvaluateModel{*server_evaluation_, RoundAtHand()});
}

void Coordinator::EndAttempt(std::optional<std::string> failure) {
  RoundRecord& record = *attempt_;
  record.failure = std::move(failure);
  Complete(record.fit);
  Complete(record.evaluation);
  for (const std::string& name : record.selected) {
    ClientRecord& history = fleet_.History(name);
    ++(record.fit.accepted.contains(name) ? history.accepted : history.rejected);
  }
  if (record.failure) {
    progress_.failed_attempts = record.attempt;
  } else {
    progress_.round = record.round;
    progress_.failed_attempts = excused_attempts_ = 0;
    CountUse(record);
    Judge(record);
  }
  record.best = progress_.standing.best;
  ClientRecords retired = fleet_.Retire(progress_.members);
  CoordinatorState progress = Snapshot();
  progress.retired = std::move(retired);
  effects_.emplace_back(effect::SaveRound{record, std::move(progress)});
  effects_.emplace_back(effect::SaveFleet{fleet_.record()});

  const auto hopeless = record.failure && !interrupted_ ? WhyGiveUp(record) : std::nullopt;
  hopeless ? EndRun(*hopeless) : Proceed();
}

std::optional<Error> Coordinator::WhyGiveUp(const RoundRecord& record) const {
  const auto& rejected = record.fit.rejected;
  const std::string cause =
      rejected.empty() ? ""
                       : fmt::format(" ({}: {})", rejected.front().client, rejected.front().reason);
  if (const ClientRegistry::ClientCounts census = fleet_.Count();
      found_evaluator_ && census.evaluators == census.introduced) {
    return Fail("no client can train{}", cause);
  }
  const bool may_retry = progress_.failed_attempts < plan_.max_failed_rounds + excused_attempts_;
  // Flower's clients exit if they cannot take an empty list, and then none is left to wait for.
  if (starts_empty_ && record.round == 1 &&
      (!may_retry || fleet_.size() + redials_.missing() == 0)) {
    return Fail(
        "round 1 started from an empty list, and made no model{}; --initial-model starts from a "
        "file instead",
        cause);
  }
  if (may_retry) return std::nullopt;
  return Fail("round {} failed {} in a row: {}{}", record.round, Pluralize(record.attempt, "time"),
              *record.failure, cause);
}

void Coordinator::Judge(const RoundRecord& record) {
  const MonitoredMetric& goal = plan_.goal;
  if (const auto measurement = Measure(record, plan_)) {
    auto standing = After(progress_.standing, record.round, *measurement, plan_);
    if (!standing.ok()) {
      return Say(kWarning, "the model of round {} is not compared: {}", record.round,
                 standing.error().message);
    }
    progress_.standing = *std::move(standing);
    if (!OutOfPatience(progress_.standing, goal) || record.round == plan_.rounds) return;
    const Best& best = *progress_.standing.best;
    Say(kInfo, "stopping early: {} has not improved in {}; the best is {:.6g}, from round {}",
        goal.figure, Pluralize(progress_.standing.stale, "evaluation"), best.value, best.round);
    return;
  }
  const bool due = goal.figure.starts_with(kServerFigure) ||
                   (plan_.evaluate_every != 0 && record.round % plan_.evaluate_every == 0);
  if (due && !interrupted_ && (goal.chosen || goal.patience)) {
    const std::vector<std::string> others = FiguresOf(record);
    Say(kWarning, "round {} has no number for '{}', so its model is not compared{}{}", record.round,
        goal.figure, others.empty() ? "" : "; it has ",
        Truncate(fmt::to_string(fmt::join(others, ", ")), 200));
  }
}

// A busy client is dismissed once it answers: Flower's can crash if told while it works.
void Coordinator::EndRun(Status outcome) {
  outcome_ = std::move(outcome);
  stop_deadline_.reset();
  if (order_) ReplyToCommand(outcome_.ok() ? Fail("the run was stopped first") : outcome_.error());
  Enter(Phase::kDraining, plan_.shutdown_timeout);
  for (const auto& [id, connection] : fleet_.connections()) {
    if (!connection.task) Dismiss(id);
  }
}

void Coordinator::Dismiss(ConnectionId connection) {
  effects_.emplace_back(effect::Dismiss{connection, outcome_});
}

CoordinatorState Coordinator::Snapshot() const {
  CoordinatorState progress = progress_;
  progress.connected = fleet_.size() + redials_.missing();
  progress.fleet = fleet_.record();
  return progress;
}

}  // namespace fedagg

// How a run moves from phase to phase.

#include "server/coordinator/coordinator.h"

#include <algorithm>
#include <utility>

#include <fmt/format.h>

#include "core/base/text.h"
#include "core/base/units.h"
#include "server/coordinator/selection.h"
#include "server/coordinator/tally.h"

namespace fedagg {

using enum LogLevel;

namespace {

// A long wait is mentioned at intervals that double from the first to the last.
constexpr Duration kFirstReminder = std::chrono::seconds(5);
constexpr Duration kLastReminder = std::chrono::minutes(1);
// A new count of clients is told sooner, but once for all that join together.
constexpr Duration kJoinReminder = std::chrono::milliseconds(500);

}  // namespace

Coordinator::Coordinator(RunPlan plan, TimePoint now)
    : plan_(std::move(plan)), now_(now), join_deadline_(now + plan_.join_timeout) {
  Enter(Phase::kGathering, plan_.join_timeout);
  next_reminder_ = now;
}

std::vector<Effect> Coordinator::Step(TimePoint now, const Event& event) {
  if (phase_ == Phase::kFinished) return {};
  now_ = now;
  const size_t connected = fleet_.size();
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
  return std::min(*deadline_, next_reminder_);
}

void Coordinator::Advance() {
  for (uint64_t seen = 0; std::exchange(seen, phases_entered_) != phases_entered_;) {
    switch (phase_) {
        // clang-format off
      case Phase::kGathering:  StepGathering();  break;
      case Phase::kSurveying:  StepSurveying();  break;
      case Phase::kFetching:   StepFetching();   break;
      case Phase::kForming:    StepForming();    break;
      case Phase::kFitting:    StepFitting();    break;
      case Phase::kEvaluating: StepEvaluating(); break;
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
      if (!connection.introduced()) awaited_.insert(id);
    }
  } else if (Expired()) {
    EndRun(Fail("only {} of {} clients joined within the --join-timeout of {}", fleet_.size(),
                plan_.min_clients, FormatDuration(plan_.join_timeout)));
  }
}

void Coordinator::StepSurveying() {
  if (fleet_.size() < plan_.min_clients) return Enter(Phase::kGathering, join_deadline_ - now_);
  if (!awaited_.empty() && !Expired()) return;
  for (const ConnectionId id : awaited_) {
    const Connection& silent = *fleet_.Find(id);
    Say(kWarning, "{} at {} told no properties within {}; it gets no task until it does",
        silent.name, silent.peer, FormatDuration(plan_.properties_timeout));
  }
  effect::ShowFleet show;
  for (const std::string& name : fleet_.StrongestFirst()) {
    show.strongest_first.emplace_back(name, fleet_.History(name));
  }
  effects_.emplace_back(std::move(show));
  if (plan_.has_initial_model) return AdoptInitialModel();
  Enter(Phase::kFetching, plan_.round_timeout);
}

// Asks the strongest client, then the next, and so on. Each gets a whole round's time.
void Coordinator::StepFetching() {
  if (!CloseTasks()) return;
  bool any_unasked = false;
  for (const std::string& name : fleet_.StrongestFirst()) {
    if (asked_for_parameters_.contains(name)) continue;
    any_unasked = true;
    if (Connection& connection = *fleet_.Find(name); !connection.task) {
      asked_for_parameters_.insert(name);
      Enter(Phase::kFetching, plan_.round_timeout);
      return Assign(connection, TaskKind::kParameters);
    }
  }
  if (any_unasked && !Expired()) return;  // One may yet tell its properties.
  if (fleet_.size() < plan_.min_clients) return Enter(Phase::kGathering, join_deadline_ - now_);
  EndRun(
      Fail("no client gave usable initial parameters{}; --initial-model starts from a file instead",
           last_refusal_));
}

void Coordinator::StepForming() {
  std::vector<std::string> idle = fleet_.Idle();
  quorum_ = plan_.quorum ? *plan_.quorum : DefaultQuorum();
  const auto shortfall = Shortfall(idle.size());
  if (shortfall && !Expired()) return;
  attempt_->seconds.wait = Seconds(now_ - phase_start_);
  if (shortfall) {
    return EndAttempt(fmt::format("only {} free after {}, but {}", Counted(idle.size(), "client"),
                                  FormatDuration(plan_.round_timeout), *shortfall));
  }
  attempt_->selected =
      ChooseAtRandom(std::move(idle), plan_.clients_per_round.value_or(fleet_.size()),
                     Random(plan_.seed).Fork(attempt_->round).Fork(attempt_->attempt));
  if (attempt_->selected.size() <
      std::min(plan_.min_clients, plan_.clients_per_round.value_or(SIZE_MAX))) {
    Say(kWarning, "round {} has only {}; --quorum sets a floor", attempt_->round,
        Counted(attempt_->selected.size(), "client"));
  }
  cut_off_.clear();
  Enter(Phase::kFitting, plan_.round_timeout);
  for (const std::string& name : attempt_->selected) {
    ++fleet_.History(name).selected;
    Assign(*fleet_.Find(name), TaskKind::kFit);
  }
}

void Coordinator::StepFitting() {
  if (!CloseTasks()) return;
  attempt_->seconds.fit = Seconds(now_ - phase_start_);
  const auto& accepted = attempt_->fit.accepted;
  std::optional<std::string> failure;
  if (const auto shortfall = Shortfall(accepted.size())) {
    failure = fmt::format("{} of {} accepted, but {}", accepted.size(),
                          Counted(attempt_->selected.size(), "update"), *shortfall);
  } else if (!HasExamples(attempt_->fit)) {
    failure = "num_examples is 0 in every accepted update";
  }
  if (failure) {
    effects_.emplace_back(effect::DiscardUpdates{});
    return EndAttempt(std::move(failure));
  }
  Enter(Phase::kAggregating, std::nullopt);
  commit_ = NewTask();
  effects_.emplace_back(effect::Aggregate{*commit_, attempt_->round});
}

void Coordinator::StepEvaluating() {
  if (!CloseTasks()) return;
  attempt_->seconds.evaluate = Seconds(now_ - phase_start_);
  if (!attempt_->evaluation.accepted.empty() && !HasExamples(attempt_->evaluation)) {
    Say(kWarning, "round {}: no loss, as num_examples is 0 in every evaluation", attempt_->round);
  }
  EndAttempt(std::nullopt);
}

void Coordinator::StepDraining() {
  if (fleet_.size() > 0 && !Expired()) return;
  for (const auto& [id, connection] : fleet_.connections()) {
    if (!connection.task) continue;
    Say(kWarning, "stopping although {} has not finished {}", connection.name,
        NameOf(connection.task->kind));
    effects_.emplace_back(effect::Dismiss{id});
  }
  Enter(Phase::kFinished, std::nullopt);
  if (attempt_) effects_.emplace_back(effect::SaveFleet{fleet_.record()});
  effects_.emplace_back(effect::Finish{outcome_});
}

void Coordinator::Enter(Phase phase, std::optional<Duration> timeout) {
  phase_ = phase;
  ++phases_entered_;
  phase_start_ = now_;
  deadline_ = timeout ? std::optional(now_ + *timeout) : std::nullopt;
  next_reminder_ = now_ + kFirstReminder;
  awaited_.clear();
  commit_.reset();
}

bool Coordinator::CloseTasks() {
  if (!awaited_.empty() && !Expired()) return false;
  RejectAwaited("no answer within " + FormatDuration(plan_.round_timeout));
  return true;
}

void Coordinator::Remind() {
  if (!deadline_ || now_ < next_reminder_) return;
  Say(kInfo, "waiting for {} ({} left)", WaitingFor(), FormatDuration(*deadline_ - now_));
  next_reminder_ = now_ + std::clamp(now_ - phase_start_, kFirstReminder, kLastReminder);
}

std::string Coordinator::WaitingFor() const {
  if (phase_ == Phase::kGathering) {
    return fmt::format("clients: {} of {} connected", fleet_.size(), plan_.min_clients);
  }
  if (phase_ == Phase::kForming) {
    const size_t idle = fleet_.Idle().size();
    return fmt::format("clients for round {}: {} connected and {} free, but {}", attempt_->round,
                       fleet_.size(), idle, Shortfall(idle).value_or(""));
  }
  if (phase_ == Phase::kDraining) return Counted(fleet_.size(), "client") + " to finish and leave";
  if (awaited_.empty()) return "a client that can give the initial parameters";

  constexpr size_t kMostNamed = 5;
  std::vector<std::string_view> names;
  for (auto id = awaited_.begin(); id != awaited_.end() && names.size() < kMostNamed; ++id) {
    names.emplace_back(fleet_.connections().at(*id).name);
  }
  const size_t more = awaited_.size() - names.size();
  return fmt::format("{} from {}{}", NameOf(fleet_.connections().at(*awaited_.begin()).task->kind),
                     fmt::join(names, ", "), more == 0 ? "" : fmt::format(" and {} more", more));
}

void Coordinator::Assign(Connection& connection, TaskKind kind) {
  FEDAGG_CHECK(!connection.task);
  connection.task = {NewTask(), kind, now_};
  if (kind != TaskKind::kProperties || phase_ == Phase::kSurveying) awaited_.insert(connection.id);

  ScalarMap config = kind == TaskKind::kFit ? plan_.fit_config : ScalarMap();
  if (kind == TaskKind::kFit || kind == TaskKind::kEvaluate) {
    config[std::string(kRoundKey)] = static_cast<int64_t>(attempt_->round);
  }
  effects_.emplace_back(
      effect::Assign{connection.id, connection.task->id, kind, std::move(config)});
}

void Coordinator::AdoptInitialModel() {
  Enter(Phase::kAdopting, std::nullopt);
  commit_ = NewTask();
  effects_.emplace_back(effect::AdoptInitialModel{*commit_});
  effects_.emplace_back(effect::SaveFleet{fleet_.record()});
}

void Coordinator::BeginAttempt(uint64_t round, uint64_t attempt) {
  attempt_ = RoundRecord{.round = round, .attempt = attempt};
  Enter(Phase::kForming, plan_.round_timeout);
}

void Coordinator::BeginEvaluation() {
  Enter(Phase::kEvaluating, plan_.round_timeout);
  const bool due = plan_.evaluate_every != 0 && attempt_->round % plan_.evaluate_every == 0;
  if (!due || !outcome_.ok()) return;
  for (const std::string& name : attempt_->selected) {
    Connection* connection = fleet_.Find(name);
    if (connection != nullptr && !connection->task && connection->evaluates) {
      Assign(*connection, TaskKind::kEvaluate);
    }
  }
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
  effects_.emplace_back(effect::SaveRound{record});
  effects_.emplace_back(effect::SaveFleet{fleet_.record()});

  if (!outcome_.ok() || (!record.failure && record.round == plan_.rounds)) return EndRun(outcome_);
  if (!record.failure) {
    excused_attempts_ = 0;
    return BeginAttempt(record.round + 1, 1);
  }
  if (record.attempt < plan_.max_failed_rounds + excused_attempts_) {
    return BeginAttempt(record.round, record.attempt + 1);
  }
  EndRun(Fail("round {} failed {} in a row: {}", record.round, Counted(record.attempt, "time"),
              *record.failure));
}

// A busy client is dismissed once it answers: Flower's can crash if told while it works.
void Coordinator::EndRun(Status outcome) {
  outcome_ = std::move(outcome);
  Enter(Phase::kDraining, plan_.shutdown_timeout);
  for (const auto& [id, connection] : fleet_.connections()) {
    if (!connection.task) effects_.emplace_back(effect::Dismiss{id});
  }
}

// A majority of the cohort there would be if nobody were busy. Counting only the free would let one
// fast client carry on alone whenever the others missed a deadline.
size_t Coordinator::DefaultQuorum() const {
  const size_t known = std::ranges::count_if(
      fleet_.connections(), [](const auto& entry) { return entry.second.introduced(); });
  return std::min(known, plan_.clients_per_round.value_or(known)) / 2 + 1;
}

std::optional<std::string> Coordinator::Shortfall(size_t count) const {
  if (count < plan_.rule_minimum) return fmt::format("{} needs {}", plan_.rule, plan_.rule_minimum);
  if (count < quorum_) return fmt::format("the quorum is {}", quorum_);
  return std::nullopt;
}

}  // namespace fedagg

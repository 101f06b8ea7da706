#include "server/coordinator/rounds/sync_round.h"

#include <algorithm>
#include <utility>

#include "core/text/text.h"
#include "core/text/units.h"
#include "server/coordinator/fleet_status.h"
#include "server/coordinator/tasks.h"
#include "server/selection/cohort.h"

namespace fedagg {

SyncRound::SyncRound(const Parts& parts)
    : Round(parts, Phase::kRefreshing, parts.plan.properties_timeout),
      refresh_(plan_, step_, clients_) {}

void SyncRound::Begin() {
  record_ = progress_.BeginAttempt();
  refresh_.AskDueClients(record_.round, record_.attempt > 1);
}

void SyncRound::AdvancePhase() {
  if (phase() == Phase::kRefreshing) return AdvanceRefreshing();
  if (phase() == Phase::kForming) return AdvanceForming();
  if (phase() == Phase::kFitting) return AdvanceFitting();
  Round::AdvancePhase();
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
  if (!why_no_cohort_) why_no_cohort_ = WhyNotTheseClients();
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
  if (ReplaceCohort(record_.selection)) return BeginTraining();
  if (plan_.selection.by_hook) return AskHookForCohort();
  if (!plan_.HasSecretCohorts()) WarnOfSmallCohort(counts);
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
  if (plan_.HasSecretCohorts()) record_.selection.chosen.clear();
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
  cohort_.chosen = record_.selection.chosen;
  if (plan_.HasSecretCohorts()) record_.selection.chosen.clear();
  for (const auto& [name, selected] : record_.selection.chosen) {
    record_.selected.push_back(name);
    stats_before_[name] = clients_.History(name).stats;
  }
  training_.emplace(plan_, step_, clients_, membership_, cohort_, record_.round, start_,
                    std::bind_front(&SyncRound::OnUpdate, this));
}

void SyncRound::OnUpdate(const std::string& name, const TaskResponse& response) {
  step_.Emit(effect::AcceptUpdate{name, static_cast<double>(response.examples)});
}

void SyncRound::AdvanceFitting() {
  if (!training_->Advance(timer().expired())) return;
  std::optional<std::string> failure = training_->WhyNoModel();
  EndTraining();
  failure ? FailTraining(*std::move(failure)) : OnTrained();
}

void SyncRound::EndTraining() {
  record_.seconds.fit = timer().seconds();
  found_evaluator_ = training_->found_evaluator();
  AddOpenFits(record_);
  training_.reset();
}

// An attempt that is cut short leaves no trace, so that a resumed run chooses the cohorts that it
// would have chosen without the interruption.
void SyncRound::UndoStats() {
  for (const auto& [name, stats] : stats_before_) clients_.ChangeHistory(name).stats = stats;
}

void SyncRound::StopTraining(const std::string& reason) {
  training_->Stop(reason);
  EndTraining();
}

void SyncRound::OnIntroduced(Connection& connection) {
  if (training_) training_->OnIntroduced(connection);
}

void SyncRound::OnLeft(const Connection& connection, const std::string& reason) {
  refresh_.StopWaitingFor(connection.id);
  if (training_) training_->OnLeft(connection, reason);
  Round::OnLeft(connection, reason);
}

bool SyncRound::OnAnswer(Connection& connection, const OpenTask& task, const Answer& answer) {
  if (training_) return training_->OnAnswer(connection, task, answer);
  return refresh_.StopWaitingFor(connection.id) || Round::OnAnswer(connection, task, answer);
}

std::string SyncRound::WaitingForUpdates() const {
  if (training_) return training_->WaitingFor();
  if (selection_) return fmt::format("the hook to select the cohort of round {}", record_.round);
  if (!refresh_.awaited().empty()) return ListOpenTasks(refresh_.awaited(), clients_);
  return fmt::format("clients for round {}: {}; {}", record_.round, why_no_cohort_.value_or(""),
                     DescribeFleet(clients_, plan_.selection));
}

void SyncRound::AddOpenFits(RoundRecord& record) const {
  if (!training_ || plan_.HasSecretCohorts()) return;
  training_->collected().AddTo(record.fit, record.timeline);
}

}  // namespace fedagg

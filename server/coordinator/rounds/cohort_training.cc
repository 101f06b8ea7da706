#include "server/coordinator/rounds/cohort_training.h"

#include <algorithm>
#include <utility>

#include "core/text/text.h"
#include "server/coordinator/task_results.h"
#include "server/coordinator/tasks.h"
#include "server/selection/fit_time_estimates.h"

namespace fedagg {

CohortTraining::CohortTraining(const RunPlan& plan, StepContext& step, ClientRegistry& clients,
                               Membership& membership, const Selection& selection, uint64_t round,
                               TimePoint origin, OnUpdate on_update)
    : plan_(plan),
      step_(step),
      clients_(clients),
      membership_(membership),
      selection_(selection),
      on_update_(std::move(on_update)),
      tasks_(plan, step, clients, {TaskKind::kFit, round, origin}) {
  for (const auto& [name, selected] : selection.chosen) {
    tasks_.Send(*clients.Find(name));
    if (plan.HasSecretCohorts()) continue;
    ClientRecord& history = clients.ChangeHistory(name);
    ++history.selected;
    history.stats.last_selected = round;
  }
}

bool CohortTraining::OnAnswer(const Connection& connection, const OpenTask& task,
                              const Answer& answer) {
  if (!tasks_.awaited().contains(connection.id)) return false;
  const std::string& name = connection.name;
  if (std::holds_alternative<NotImplemented>(answer)) {
    MarkAsEvaluator(step_, clients_, membership_.quorum(), name);
    found_evaluator_ = true;
  }
  tasks_.OnAnswer(connection, task, answer, [&](const ClientResult& result) {
    const auto& response = std::get<TaskResponse>(answer);
    if (response.summary != nullptr) proposals_[name] = {response.summary, response.mismatch};
    on_update_(name, response);
    if (plan_.HasSecretCohorts()) return;
    UpdateStats(clients_.ChangeHistory(name).stats, result.seconds, result.examples,
                result.metrics);
  });
  return true;
}

void CohortTraining::OnLeft(const Connection& connection, const std::string& reason) {
  if (tasks_.awaited().contains(connection.id)) disconnected_.insert(connection.name);
  tasks_.OnLeft(connection, reason);
}

void CohortTraining::OnIntroduced(Connection& connection) {
  if (!connection.profile.unmet && disconnected_.erase(connection.name) > 0) {
    tasks_.SendAgain(connection);
  }
}

bool CohortTraining::Advance(bool expired) {
  if (membership_.whole_cohort_rule() && !disconnected_.empty() && !expired) return false;
  all_answered_ = tasks_.awaited().empty() && disconnected_.empty();
  if (plan_.HasSecretCohorts()) return tasks_.Advance(expired);
  CloseIfFull(expired);
  if (!tasks_.Advance(expired)) return false;
  if (!proposals_.empty()) {
    for (auto& [name, reason] : VoteOnLayout(tasks_.results(), proposals_)) {
      tasks_.Revoke(name, std::move(reason));
    }
  }
  CountFailures();
  return true;
}

// Stops waiting for the rest of an over-selected cohort when the round has enough updates. But a
// client with a reserved place is awaited until the deadline, and others may answer until then.
void CohortTraining::CloseIfFull(bool expired) {
  const size_t accepted = tasks_.results().accepted.size();
  if (accepted < plan_.clients_per_round.value_or(SIZE_MAX)) return;
  const auto is_reserved = [&](ConnectionId id) {
    return selection_.chosen.at(clients_.Find(id)->name).reserved;
  };
  if (!expired && std::ranges::any_of(tasks_.awaited(), is_reserved)) return;
  const std::set<ConnectionId> awaited = tasks_.awaited();  // MarkOutrun changes the original.
  for (const ConnectionId id : awaited) {
    if (is_reserved(id)) continue;
    tasks_.MarkOutrun(*clients_.Find(id), "the round closed with " + Pluralize(accepted, "update"));
  }
}

void CohortTraining::CountFailures() {
  for (const auto& [name, selected] : selection_.chosen) {
    const Connection* connection = clients_.Find(name);
    if (connection != nullptr && connection->task && connection->task->outrun) continue;
    uint64_t& failures = clients_.ChangeHistory(name).stats.failures;
    failures = tasks_.results().accepted.contains(name) ? 0 : failures + 1;
  }
}

std::optional<std::string> CohortTraining::WhyNoModel() const {
  // A round that failed on its count would show something about a secret cohort.
  if (plan_.HasSecretCohorts()) return std::nullopt;
  const size_t accepted = tasks_.results().accepted.size();
  if (const auto too_few = membership_.quorum().WhyTooFew(accepted)) {
    return fmt::format("{} of {} accepted, but {}", accepted,
                       Pluralize(selection_.chosen.size(), "update"), *too_few);
  }
  if (const auto rule = membership_.whole_cohort_rule(); rule && !all_answered_) {
    return std::string(*rule);
  }
  if (!HasExamples(tasks_.results())) return "num_examples is 0 in every accepted update";
  return std::nullopt;
}

std::string CohortTraining::WaitingFor() const {
  if (plan_.HasSecretCohorts()) return "the secret cohort";
  if (!tasks_.awaited().empty()) return ListOpenTasks(tasks_.awaited(), clients_);
  return *disconnected_.begin() + " to come back";
}

}  // namespace fedagg

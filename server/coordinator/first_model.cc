// How the coordinator gets the first model from the clients, and lets round one settle its layout.

#include <algorithm>
#include <ranges>

#include "server/coordinator/coordinator.h"

namespace fedagg {

using enum LogLevel;

void Coordinator::StepFetching() {
  if (Expired()) CloseTasks();
  const bool any_unasked = AskForParameters();
  if (!awaited_.empty()) return;
  if (parameters_.usable() < parameters_.wanted()) {
    // A client may yet tell its properties, or one may join that the rule needs anyway.
    const bool too_few =
        plan_.tolerated > 0 && fleet_.size() < std::min(parameters_.wanted(), plan_.rule_minimum);
    if ((any_unasked || too_few) && !Expired()) return;
    if (fleet_.size() < plan_.min_clients) return Enter(Phase::kGathering, join_deadline_ - now_);
  }
  const auto choice = parameters_.Choose();
  if (!choice.ok()) return EndRun(choice.error());
  for (const std::string& warning : choice->warnings) Say(kWarning, "{}", warning);
  if (choice->client) {
    Say(kInfo, "took the initial parameters from {}", *choice->client);
    fleet_.NoteInitialParameters(*choice->client);
  } else {
    Say(kInfo,
        "with no initial parameters, round 1 starts from an empty list, and its updates settle the "
        "layout");
  }
  starts_empty_ = !choice->client;
  AdoptInitialModel();
}

// Asks the strongest clients, and the next for each that gives nothing usable. Each gets a whole
// round's time. Returns whether it passed over one that is busy.
bool Coordinator::AskForParameters() {
  bool any_unasked = false;
  std::vector<std::string> candidates = fleet_.StrongestFirst();
  // Free memory and clock speeds differ from one start to the next.
  if (plan_.deterministic) {
    std::ranges::sort(candidates, {}, [&](const std::string& name) {
      return std::pair(fleet_.Find(name)->profile.unmet.has_value(), name);
    });
  }
  for (const std::string& name : candidates) {
    if (parameters_.usable() + awaited_.size() >= parameters_.wanted()) break;
    if (parameters_.WasAsked(name)) continue;
    Connection& connection = *fleet_.Find(name);
    any_unasked |= connection.task.has_value();
    if (connection.task) continue;
    parameters_.OnAsked(name);
    deadline_ = now_ + plan_.round_timeout;
    Assign(connection, TaskKind::kParameters);
  }
  return any_unasked;
}

void Coordinator::AdoptInitialModel() {
  Enter(Phase::kAdopting, std::nullopt);
  commit_ = NewTask();
  effects_.emplace_back(effect::AdoptInitialModel{*commit_, Snapshot()});
  effects_.emplace_back(effect::SaveFleet{fleet_.record()});
}

void Coordinator::SettleLayout() {
  if (proposals_.empty()) return;
  for (auto& [client, reason] : VoteOnLayout(attempt_->fit, proposals_)) {
    const auto span =
        std::ranges::find(attempt_->timeline | std::views::reverse, client, &TaskSpan::client);
    span->end = TaskEnd::kInvalid;
    attempt_->fit.accepted.erase(client);
    Reject(client, {.kind = TaskKind::kFit}, TaskEnd::kInvalid, std::move(reason));
  }
}

}  // namespace fedagg

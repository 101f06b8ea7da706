#include "server/coordinator/plan_vote.h"

#include <algorithm>

#include "server/coordinator/task_results.h"
#include "server/coordinator/tasks.h"

namespace fedagg {

// There must be enough answers to outvote the faulty clients of the most cautious plan.
size_t PlanVote::Wanted() const {
  size_t tolerated = std::max<size_t>(plan_.tolerated, 1);
  for (const auto& [name, offer] : offers_) tolerated = std::max(tolerated, offer->tolerated);
  return 2 * tolerated + 1;
}

bool PlanVote::Advance(bool expired) {
  if (expired) {
    for (const ConnectionId id : std::exchange(awaited_, {})) {
      last_failure_ = clients_.Find(id)->name + ": " + NoAnswerWithin(plan_.round_timeout);
      step_.Warn("no plan from {}", last_failure_);
    }
    return true;
  }
  const size_t wanted = Wanted();
  if (offers_.size() + awaited_.size() >= wanted) return awaited_.empty();
  for (const std::string& name : clients_.StrongestFirst()) {
    if (offers_.size() + awaited_.size() >= wanted) break;
    Connection& connection = *clients_.Find(name);
    if (connection.task || std::ranges::count(asked_, name) > 0) continue;
    asked_.push_back(name);
    awaited_.insert(connection.id);
    SendTask(step_, connection, TaskKind::kPlan);
  }
  return awaited_.empty();
}

bool PlanVote::OnAnswer(const Connection& connection, const Answer& answer) {
  if (awaited_.erase(connection.id) == 0) return false;
  if (const auto* response = std::get_if<TaskResponse>(&answer)) {
    offers_[connection.name] = response->plan;
  } else if (std::holds_alternative<Error>(answer)) {
    last_failure_ = connection.name + ": " + WhyUnusable(TaskKind::kPlan, answer);
    step_.Warn("no plan from {}", last_failure_);
  }
  return true;
}

// The client may be asked again if it comes back.
void PlanVote::OnLeft(const Connection& connection) {
  if (awaited_.erase(connection.id) > 0) std::erase(asked_, connection.name);
}

Status PlanVote::Decide() {
  if (offers_.empty()) {
    return Fail("no client gave the plan of the --flower-app ({})",
                last_failure_.empty() ? "only a SuperNode or 'python -m fedagg.flower' can"
                                      : last_failure_);
  }
  for (const std::string& name : asked_) {
    if (!offers_.contains(name)) continue;
    const OfferedPlan& plan = *offers_.at(name);
    std::vector<std::string_view> others;
    for (const auto& [other, offer] : offers_) {
      if (offer->essence != plan.essence) others.push_back(other);
    }
    if (2 * others.size() >= offers_.size()) continue;
    for (const std::string_view other : others)
      step_.Warn("{} gave another plan than {}", other, name);
    step_.Info("took the plan from {}", name);
    step_.Emit(effect::AdoptPlan{plan.text});
    is_decided_ = true;
    return {};
  }
  return Fail(
      "the {} clients that gave a plan for the --flower-app do not agree: give every site the same "
      "app, or run the ServerApp here with fedagg.flower.run_app",
      offers_.size());
}

std::string PlanVote::WaitingFor() const {
  return awaited_.empty() ? "the plan to be checked" : ListOpenTasks(awaited_, clients_);
}

}  // namespace fedagg

#include "server/coordinator/plan_vote.h"

#include <algorithm>

#include "server/coordinator/task_results.h"
#include "server/coordinator/tasks.h"

namespace fedagg {

// How many faulty clients the vote must withstand, whatever the clients' plans say.
size_t PlanVote::MinTolerated() const {
  return std::max({plan_.tolerated, plan_.faulty_voters, size_t{1}});
}

// There must be enough answers to outvote the faulty clients of the most cautious plan.
size_t PlanVote::Wanted() const {
  size_t tolerated = MinTolerated();
  for (const auto& [name, offer] : offers_) tolerated = std::max(tolerated, offer->tolerated);
  return 2 * tolerated + 1;
}

size_t PlanVote::Supporters(const OfferedPlan& plan) const {
  return std::ranges::count_if(
      offers_, [&](const auto& entry) { return entry.second->essence == plan.essence; });
}

// A client that failed to answer may be an honest one, so it does not lower the support needed.
bool PlanVote::IsAgreed(const OfferedPlan& plan) const {
  const size_t tolerated = std::max(MinTolerated(), plan.tolerated);
  const size_t supporters = Supporters(plan);
  return 2 * supporters > offers_.size() &&
         supporters >= std::min(tolerated + 1, asked_.size() - without_app_);
}

// The first clients to join need not be the honest ones. So unless they all agree, the vote waits
// for the other clients that any of their plans expects.
bool PlanVote::ExpectsMoreClients() const {
  if (offers_.empty() || offers_.size() >= Wanted()) return false;
  const OfferedPlan& any = *offers_.begin()->second;
  if (Supporters(any) == offers_.size() && IsAgreed(any)) return false;
  return std::ranges::any_of(
      offers_, [this](const auto& entry) { return entry.second->min_clients > asked_.size(); });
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
  return awaited_.empty() && !ExpectsMoreClients();
}

bool PlanVote::OnAnswer(const Connection& connection, const Answer& answer) {
  if (awaited_.erase(connection.id) == 0) return false;
  if (const auto* response = std::get_if<TaskResponse>(&answer)) {
    offers_[connection.name] = response->plan;
  } else if (std::holds_alternative<Error>(answer)) {
    last_failure_ = connection.name + ": " + WhyUnusable(TaskKind::kPlan, answer);
    step_.Warn("no plan from {}", last_failure_);
  } else {
    ++without_app_;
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
                last_failure_.empty()
                    ? "it takes a SuperNode, or 'python -m fedagg.flower' with the same ServerApp"
                    : last_failure_);
  }
  std::string chosen;
  ptrdiff_t most_copies = 0;
  for (const std::string& name : asked_) {
    if (!offers_.contains(name) || !IsAgreed(*offers_.at(name))) continue;
    const ptrdiff_t copies = std::ranges::count_if(
        offers_, [&](const auto& entry) { return entry.second->text == offers_.at(name)->text; });
    if (copies <= most_copies) continue;
    most_copies = copies;
    chosen = name;
  }
  if (most_copies == 0) {
    return Fail(
        "the {} clients that were asked do not agree on the plan of the --flower-app{}: give every "
        "site the same app and the ServerApp's packages, or run the ServerApp here with "
        "fedagg.flower.run_app",
        asked_.size() - without_app_, last_failure_.empty() ? "" : " (" + last_failure_ + ")");
  }
  const std::string& text = offers_.at(chosen)->text;
  for (const auto& [name, offer] : offers_) {
    if (offer->text != text) step_.Warn("{} gave another plan than {}", name, chosen);
  }
  step_.Info("took the plan from {}", chosen);
  step_.Emit(effect::AdoptPlan{text});
  is_decided_ = true;
  return {};
}

std::string PlanVote::WaitingFor() const {
  if (!awaited_.empty()) return ListOpenTasks(awaited_, clients_);
  return is_decided_ ? "the plan to be checked" : "more clients, to agree on the app's plan";
}

}  // namespace fedagg

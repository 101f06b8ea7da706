#include "server/coordinator/rounds/async_round.h"

#include <algorithm>
#include <cmath>
#include <ranges>
#include <utility>

#include "core/text/text.h"
#include "server/coordinator/fleet_status.h"
#include "server/coordinator/task_results.h"
#include "server/coordinator/tasks.h"

namespace fedagg {
namespace {

// After half of the evaluations have come, the others get as long again, but at least this long.
constexpr Duration kMinEvaluationGrace = std::chrono::seconds(1);

// FedBuff's weight for an update whose model is `staleness` rounds old.
double DiscountFor(uint64_t staleness) { return 1 / std::sqrt(1 + static_cast<double>(staleness)); }

// The span starts before zero if the fit was sent during an earlier attempt.
void AddFit(RoundRecord& record, const PoolFit& fit, TimePoint attempt_start) {
  record.selection.chosen[fit.client] = {"drawn for a free place", fit.hardware_class};
  const double seconds = fit.end == TaskEnd::kOpen ? 0 : Seconds(fit.ended - fit.assigned);
  const double fetch = Seconds(fit.fetch);
  record.timeline.push_back({fit.client, TaskKind::kFit, Seconds(fit.assigned - attempt_start),
                             std::max(0.0, seconds - fetch), fetch, fit.end});
}

void ListSelected(RoundRecord& record) {
  const auto names = std::views::keys(record.selection.chosen);
  record.selected.assign(names.begin(), names.end());
  std::ranges::stable_sort(record.timeline, {}, &TaskSpan::start);
}

}  // namespace

AsyncRound::AsyncRound(const Parts& parts, FitPool& pool)
    : Round(parts, Phase::kFitting, parts.plan.round_timeout),
      pool_(pool),
      refresh_(plan_, step_, clients_) {}

void AsyncRound::Begin() {
  record_ = progress_.BeginAttempt();
  record_.selection.policy = "asynchronous";
  refresh_.AskDueClients(record_.round, record_.attempt > 1);
}

void AsyncRound::AdvancePhase() {
  pool_.EndOverdueFits();
  if (phase() == Phase::kFitting) return AdvanceFitting();
  // No fit is sent while a model is being made, because it would be stale from its start.
  const bool overlaps_next_round = phase() == Phase::kEvaluating && record_.round < plan_.rounds;
  if (overlaps_next_round) OutrunSlowEvaluations();
  Round::AdvancePhase();
  if (overlaps_next_round && !end()) Replenish(record_.round);
}

// Slow clients must not hold up a round whose updates are all there. But if the user has asked for
// a figure to decide, it must cover their data too.
void AsyncRound::OutrunSlowEvaluations() {
  next_action_ = TimePoint::max();
  if (plan_.monitored.is_requested()) return;
  if (!slow_after_ && evaluation().has_heard_from_half()) {
    const std::chrono::duration<double> so_far(timer().seconds());
    slow_after_ = step_.now() + std::max(std::chrono::round<Duration>(so_far), kMinEvaluationGrace);
  }
  if (!slow_after_ || !pool_.holds_whole_round()) return;
  if (step_.now() < *slow_after_) {
    next_action_ = *slow_after_;
  } else {
    evaluation().OutrunClients("the next round was ready");
  }
}

void AsyncRound::AdvanceFitting() {
  next_action_ = TimePoint::max();
  while (!IsFull()) {
    std::optional<PoolFit> fit = pool_.TakeEnded();
    if (!fit) break;
    Take(*std::move(fit));
  }
  if (IsFull() || timer().expired()) return CloseBuffer();
  Replenish(record_.round - 1);
  if (!pool_.open_fits().empty() || !refresh_.awaited().empty()) return;

  // No client is left that could add an update. If some have failed, a retry lets them try again.
  if (!WhyTooFew() || !failed_.empty()) return CloseBuffer();
  next_action_ = refresh_.AskIneligibleClients();
}

void AsyncRound::Replenish(uint64_t base) {
  const bool is_filling = phase() == Phase::kFitting;
  pool_.Replenish(base, [&](Connection& connection) {
    if (is_filling && record_.fit.accepted.contains(connection.name)) return false;
    return !failed_.contains(connection.name) && !refresh_.AskIfDue(connection, record_.round);
  });
}

void AsyncRound::Take(PoolFit fit) {
  // A client that was rejected earlier in this attempt is judged by its latest fit.
  std::erase_if(record_.fit.rejected,
                [&](const Rejection& rejection) { return rejection.client == fit.client; });
  if (fit.end == TaskEnd::kUnimplemented) found_evaluator_ = true;
  if (!fit.result.ok()) {
    if (fit.end != TaskEnd::kDisconnected) failed_.insert(fit.client);
    Reject(fit.client, fit.end, fit.result.error().message);
  } else if (auto reason = WhyUnusableNow(fit)) {
    fit.end = TaskEnd::kStale;
    step_.Emit(effect::DropHeldUpdate{fit.client});
    Reject(fit.client, fit.end, *std::move(reason));
  } else {
    Accept(fit);
  }
  AddFit(record_, fit, start_);
}

std::optional<std::string> AsyncRound::WhyUnusableNow(const PoolFit& fit) const {
  if (StalenessOf(fit) > plan_.max_staleness.value_or(UINT64_MAX)) {
    return fmt::format("its model is {} old, which is over the --max-staleness of {}",
                       Pluralize(StalenessOf(fit), "round"), *plan_.max_staleness);
  }
  if (record_.round == 1 || fit.base > 0) return std::nullopt;
  if (pool_.has_layout_changed()) return "it started before round 1 had settled the layout";
  return fit.proposal ? std::optional(fit.proposal->mismatch) : std::nullopt;
}

// Under a mean, the discount is part of the update's weight. A robust rule gets the updates without
// it, because shortened steps would look alike, and the rule would then prefer them.
void AsyncRound::Accept(const PoolFit& fit) {
  ClientResult& result = record_.fit.accepted[fit.client] = *fit.result;
  result.discount = DiscountFor(StalenessOf(fit));
  record_.staleness[fit.client] = StalenessOf(fit);
  clients_.ChangeHistory(fit.client).stats.examples = result.examples;
  if (fit.proposal) proposals_[fit.client] = *fit.proposal;
  const double weight =
      plan_.weight_cap ? WeightOf(result, *plan_.weight_cap) : static_cast<double>(result.examples);
  step_.Emit(effect::AcceptHeldUpdate{fit.client, weight});
  WarnOfNonFiniteMetric(step_, record_.round, fit.client, result.metrics);
  timer().RestartTimeout(plan_.round_timeout);
}

void AsyncRound::Reject(const std::string& client, TaskEnd end, std::string reason) {
  if (end != TaskEnd::kUnimplemented) {
    step_.Warn("round {}: no usable update from {}: {}", record_.round, client, reason);
  }
  record_.fit.rejected.push_back({client, std::move(reason)});
}

std::optional<std::string> AsyncRound::WhyTooFew() {
  membership_.quorum().SetEligible(clients_.Count().eligible);
  return membership_.quorum().WhyTooFew(record_.fit.accepted.size());
}

void AsyncRound::CloseBuffer() {
  const std::vector<Rejection> outvoted =
      proposals_.empty() ? std::vector<Rejection>() : VoteOnLayout(record_.fit, proposals_);
  for (const auto& [client, reason] : outvoted) {
    std::ranges::find(record_.timeline | std::views::reverse, client, &TaskSpan::client)->end =
        TaskEnd::kInvalid;
    record_.fit.accepted.erase(client);
    record_.staleness.erase(client);
    proposals_.erase(client);
    Reject(client, TaskEnd::kInvalid, reason);
  }
  EndTraining();
  if (const auto too_few = IsFull() ? std::nullopt : WhyTooFew()) {
    return FailTraining(fmt::format("{} accepted, but {}; {}",
                                    Pluralize(record_.fit.accepted.size(), "update"), *too_few,
                                    DescribeFleet(clients_, plan_.selection)));
  }
  if (!proposals_.empty()) pool_.OnLayoutChanged();
  record_.step_scale = StepScale();
  BeginAggregation();
}

void AsyncRound::EndTraining() {
  record_.seconds.fit = timer().seconds();
  ListSelected(record_);
  for (const std::string& name : record_.selected) ++clients_.ChangeHistory(name).selected;
}

// A robust rule's step is scaled by the mean discount. A mean takes the sum of the discounted
// steps, divided by the examples of a typical round, or by its own examples if those are more. If
// only its own counted, a round of small sites, which are often the fast ones, would take a whole
// step.
double AsyncRound::StepScale() const {
  // With a cap of 1, every update weighs the same.
  const double cap = plan_.weight_cap.value_or(1);
  const auto weight_of = [cap](int64_t examples) {
    return std::min(static_cast<double>(examples), cap);
  };
  double discounted = 0;
  double total = 0;
  for (const auto& [client, result] : record_.fit.accepted) {
    discounted += WeightOf(result, cap);
    total += weight_of(result.examples);
  }
  double fleet_total = 0;
  double fleet_size = 0;
  for (const Candidate& client : clients_.Candidates()) {
    if (!client.eligible || client.stats.examples == 0) continue;
    fleet_total += weight_of(client.stats.examples);
    ++fleet_size;
  }
  const auto updates = static_cast<double>(record_.fit.accepted.size());
  return discounted / std::max(total, fleet_total * updates / std::max(fleet_size, 1.0));
}

void AsyncRound::OnLeft(const Connection& connection, const std::string& reason) {
  refresh_.StopWaitingFor(connection.id);
  pool_.OnLeft(connection, reason);
  Round::OnLeft(connection, reason);
}

bool AsyncRound::OnAnswer(Connection& connection, const OpenTask& task, const Answer& answer) {
  return pool_.OnAnswer(connection, task, answer) || refresh_.StopWaitingFor(connection.id) ||
         Round::OnAnswer(connection, task, answer);
}

std::string AsyncRound::WaitingForUpdates() const {
  const size_t at_work = pool_.open_fits().size();
  return fmt::format("updates for round {}: it has {} of {}; {}", record_.round,
                     record_.fit.accepted.size(), *plan_.clients_per_round,
                     at_work > 0 ? Pluralize(at_work, "client") + " at work"
                                 : DescribeFleet(clients_, plan_.selection));
}

void AsyncRound::AddOpenFits(RoundRecord& record) const {
  for (const auto& [task, fit] : pool_.open_fits()) AddFit(record, fit, start_);
  ListSelected(record);
}

}  // namespace fedagg

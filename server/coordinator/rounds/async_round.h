#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>

#include "server/coordinator/rounds/fit_pool.h"
#include "server/coordinator/rounds/property_refresh.h"
#include "server/coordinator/rounds/round.h"

namespace fedagg {

// One attempt at an asynchronous round, as in FedBuff. It has no cohort. In its phase `fitting`, it
// takes the updates that the pool's clients finish, until it has --clients-per-round of them. A
// client has at most one place in a round, so a robust rule keeps its bound.
//
// The pool's clients keep training while the round's model is made and evaluated.
class AsyncRound final : public Round {
 public:
  // `pool` must outlive this object.
  AsyncRound(const Parts& parts, FitPool& pool);

  void Begin() override;

  TimePoint NextAction() const override { return std::min(pool_.NextDeadline(), next_refresh_); }
  void OnLeft(const Connection& connection, const std::string& reason) override;
  bool OnAnswer(Connection& connection, const OpenTask& task, const Answer& answer) override;

 private:
  void AdvancePhase() override;
  std::string WaitingForUpdates() const override;
  void AddOpenFits(RoundRecord& record) const override;
  void StopTraining(const std::string& /*reason*/) override { EndTraining(); }

  void AdvanceFitting();
  void Replenish(uint64_t base);
  void Take(PoolFit fit);
  std::optional<std::string> WhyUnusableNow(const PoolFit& fit) const;
  void Accept(const PoolFit& fit);
  void Reject(const std::string& client, TaskEnd end, std::string reason);
  std::optional<std::string> WhyTooFew();
  void CloseBuffer();
  void EndTraining();
  double StepScale() const;
  uint64_t StalenessOf(const PoolFit& fit) const { return record_.round - 1 - fit.base; }
  bool IsFull() const { return record_.fit.accepted.size() >= *plan_.clients_per_round; }

  FitPool& pool_;
  PropertyRefresh refresh_;
  TimePoint next_refresh_ = TimePoint::max();
  std::set<std::string> failed_;  // These clients get no other fit in this attempt.
  std::map<std::string, LayoutProposal> proposals_;
};

}  // namespace fedagg

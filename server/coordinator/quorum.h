#pragma once

#include <algorithm>
#include <set>
#include <string>

#include "server/coordinator/plan.h"

namespace fedagg {

// The fewest accepted updates that make a round. Unless the plan gives a number, it is a majority
// of the cohort. It has a floor, so that it does not fall to one as clients leave: a majority of
// --min-clients, without those that were never meant to train.
class Quorum {
 public:
  // `plan` must outlive it.
  explicit Quorum(const RunPlan& plan) : plan_(&plan) {}

  // For the clients that a run starts with, and for any that trains later.
  void Expect(const std::string& client) { expected_.insert(client); }
  // For one that --require leaves out from the start. False if it was not expected.
  bool Excuse(const std::string& client) { return expected_.erase(client) > 0; }

  // Starts an attempt, in which so many clients could train if none were busy. Counting only the
  // free would let one fast client carry on alone whenever the others missed a deadline.
  void SetEligible(size_t clients) { eligible_ = clients; }

  // One of those turns out only to evaluate.
  void OnEvaluatorFound(const std::string& client) {
    Excuse(client);
    if (eligible_ > 0) --eligible_;
  }

  size_t needed() const {
    const size_t clients = std::max(eligible_, std::min(expected_.size(), plan_->min_clients));
    return plan_->quorum.value_or(
        std::min(clients, plan_->clients_per_round.value_or(clients)) / 2 + 1);
  }

 private:
  const RunPlan* plan_;
  std::set<std::string> expected_;
  size_t eligible_ = 0;
};

}  // namespace fedagg

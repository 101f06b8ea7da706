#pragma once

#include <algorithm>
#include <optional>
#include <set>
#include <string>

#include <fmt/core.h>

#include "server/coordinator/plan.h"

namespace fedagg {

// The minimum number of accepted updates that make a round. Unless the plan gives a number, it is a
// majority of the cohort.
//
// The quorum has a floor, so that it does not fall to one as clients leave. The floor is a majority
// of --min-clients, without the clients that were never expected to train.
class Quorum {
 public:
  // `plan` must outlive this object.
  explicit Quorum(const RunPlan& plan) : plan_(plan) {}

  // Counts the client towards the floor. Call it for the clients that a run starts with, and for
  // any client that trains later.
  void Expect(const std::string& client) { expected_.insert(client); }

  // Undoes Expect. Returns false if the client was not expected.
  bool StopExpecting(const std::string& client) { return expected_.erase(client) > 0; }

  // Sets how many clients could train in this attempt if none were busy. If only free clients
  // counted, one fast client could continue alone whenever the others missed a deadline.
  void SetEligible(size_t clients) {
    eligible_ = clients;
    cohort_size_ = plan_.CohortSize(clients).value_or(SIZE_MAX);
  }

  // Call it after SetEligible if a hook has selected this many clients for the attempt.
  void LimitCohortSize(size_t clients) { cohort_size_ = std::min(cohort_size_, clients); }

  // Call it when an eligible client turns out to have no fit.
  void OnEvaluatorFound(const std::string& client) {
    StopExpecting(client);
    if (eligible_ > 0) --eligible_;
  }

  size_t eligible() const { return eligible_; }

  size_t needed() const {
    const size_t clients = std::max(eligible_, std::min(expected_.size(), plan_.min_clients));
    return plan_.quorum.value_or(std::min(clients, cohort_size_) / 2 + 1);
  }

  // Why `count` clients or updates are too few for the rule or the quorum. Nothing if they are
  // enough.
  std::optional<std::string> WhyTooFew(size_t count) const {
    if (count < plan_.rule_minimum) {
      return fmt::format("{} needs {}", plan_.rule, plan_.rule_minimum);
    }
    if (count < needed()) return fmt::format("the quorum is {}", needed());
    return std::nullopt;
  }

 private:
  const RunPlan& plan_;
  std::set<std::string> expected_;
  size_t eligible_ = 0;
  size_t cohort_size_ = plan_.clients_per_round.value_or(SIZE_MAX);
};

}  // namespace fedagg

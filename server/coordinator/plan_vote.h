#pragma once

#include <map>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "server/coordinator/client_registry.h"
#include "server/coordinator/step_context.h"

namespace fedagg {

// Asks the strongest clients for the plan of a Flower app, and takes the plan that most of them
// give. The plan chooses the rule, so a faulty client that claims the best hardware must not be
// able to decide it alone.
class PlanVote {
 public:
  // The arguments must outlive this object.
  PlanVote(const RunPlan& plan, StepContext& step, ClientRegistry& clients)
      : plan_(plan), step_(step), clients_(clients) {}

  // Asks as many more clients as the vote needs. Returns true if no answer is left to wait for.
  bool Advance(bool expired);

  // Returns false if the answer was not awaited.
  bool OnAnswer(const Connection& connection, const Answer& answer);
  void OnLeft(const Connection& connection);

  // Has the strongest client's plan adopted, among the plans that most clients agree on.
  Status Decide();

  bool empty() const { return offers_.empty(); }
  bool is_decided() const { return is_decided_; }
  std::string WaitingFor() const;

 private:
  size_t Wanted() const;

  const RunPlan& plan_;
  StepContext& step_;
  ClientRegistry& clients_;

  std::vector<std::string> asked_;  // The strongest client is first.
  std::set<ConnectionId> awaited_;
  std::map<std::string, std::shared_ptr<const OfferedPlan>> offers_;
  std::string last_failure_;
  bool is_decided_ = false;
};

}  // namespace fedagg

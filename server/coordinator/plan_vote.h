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

  // Asks as many more clients as the vote needs. Returns true if there is nothing left to wait for.
  bool Advance(bool expired);

  // Returns false if the answer was not awaited.
  bool OnAnswer(const Connection& connection, const Answer& answer);
  void OnLeft(const Connection& connection);

  // Has the plan adopted that most clients agree on. Of its variants, this takes the most common
  // one, and among equals that of the strongest client.
  Status Decide();

  bool is_decided() const { return is_decided_; }
  std::string WaitingFor() const;

 private:
  size_t MinTolerated() const;
  size_t Wanted() const;
  size_t Supporters(const OfferedPlan& plan) const;
  bool IsAgreed(const OfferedPlan& plan) const;
  bool ExpectsMoreClients() const;

  const RunPlan& plan_;
  StepContext& step_;
  ClientRegistry& clients_;

  std::vector<std::string> asked_;  // The strongest client is first.
  std::set<ConnectionId> awaited_;
  std::map<std::string, std::shared_ptr<const OfferedPlan>> offers_;
  size_t without_app_ = 0;  // The clients that were asked, and do not run the app.
  std::string last_failure_;
  bool is_decided_ = false;
};

}  // namespace fedagg

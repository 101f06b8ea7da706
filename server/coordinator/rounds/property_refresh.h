#pragma once

#include <set>

#include "server/coordinator/client_registry.h"
#include "server/coordinator/plan.h"
#include "server/coordinator/step_context.h"

namespace fedagg {

// Asks clients for fresh properties before an attempt chooses its cohort. It does nothing unless
// the plan has a refresh period. Admission handles the content of the answers.
class PropertyRefresh {
 public:
  // All arguments must outlive this object.
  PropertyRefresh(const RunPlan& plan, StepContext& step, ClientRegistry& clients)
      : plan_(plan), step_(step), clients_(clients) {}

  // Asks and awaits the free clients whose properties are too old for `round`. On a retry, it also
  // asks the clients that --require leaves out.
  void AskDueClients(uint64_t round, bool is_retry);

  // Does the same for one free client. Returns whether it asked.
  bool AskIfDue(Connection& connection, uint64_t round);

  const std::set<ConnectionId>& awaited() const { return awaited_; }

  // Call it when a client answers or leaves. Returns false if the client was not awaited.
  bool StopWaitingFor(ConnectionId id) { return awaited_.erase(id) > 0; }

  // Stops waiting, with a warning for each client that has not answered.
  void GiveUp();

  // Call it while an attempt cannot form a cohort. It asks the clients that --require leaves out,
  // each at most once per --properties-timeout, because a board that was too hot may have cooled
  // down. The answers are not awaited. Returns when the next client is due, or TimePoint::max().
  TimePoint AskIneligibleClients();

 private:
  bool IsDue(const Connection& connection, uint64_t round) const;
  void Ask(Connection& connection);

  const RunPlan& plan_;
  StepContext& step_;
  ClientRegistry& clients_;
  std::set<ConnectionId> awaited_;
};

}  // namespace fedagg

#pragma once

#include <optional>
#include <string>

#include "server/coordinator/client_registry.h"
#include "server/coordinator/membership.h"
#include "server/coordinator/plan.h"
#include "server/coordinator/step_context.h"

namespace fedagg {

// Decides which connections enter the registry, under which name and with which properties. It
// disconnects a client for which the run has no place.
class Admission {
 public:
  // All arguments must outlive this object.
  Admission(const RunPlan& plan, StepContext& step, ClientRegistry& clients, Membership& membership)
      : plan_(plan), step_(step), clients_(clients), membership_(membership) {}

  // Returns the new connection. Returns null if the client was turned away, or is already known.
  Connection* OnJoined(const event::Joined& joined);

  // Takes the answer to a properties task. The first answer also gives the client its name, and may
  // remove this connection or an older connection with that name. `next_round` is the first round
  // that is not complete.
  void OnProperties(Connection& connection, Answer answer, uint64_t next_round,
                    ClientListener& listener);

  // Removes the connection.
  void OnLeft(const Connection& connection, const event::Left& left, ClientListener& listener);

 private:
  void ApplyProvenName(const Connection& connection, Answer& answer);
  void Introduce(Connection& connection, const Answer& answer, ClientListener& listener);
  void Refresh(Connection& connection, const Answer& answer);
  void SetProperties(Connection& connection, ScalarMap properties);
  std::optional<std::string> WhyNotAdmitted(const ClaimedName& name) const;
  std::string AtCapacityMessage() const;
  void Disconnect(const Connection& connection, const std::string& reason,
                  ClientListener& listener);

  const RunPlan& plan_;
  StepContext& step_;
  ClientRegistry& clients_;
  Membership& membership_;
};

}  // namespace fedagg

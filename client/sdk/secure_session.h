#pragma once

#include <optional>

#include "client/client.h"
#include "client/sdk/client_protocol.h"
#include "core/secure/participant.h"

namespace fedagg::sdk {

// A client's part in secure aggregation, from one task to the next. The user's code sees nothing of
// it. Its errors hold nothing private, so the server may see them.
class SecureSession {
 public:
  explicit SecureSession(const ClientOptions& options);

  // Call it before every job. Fails if the job would show the server what this client has learned,
  // against its demand.
  Status Admit(const Job& job);

  // Keeps the step of a fit that came with terms, and replaces the outcome's model with an offer.
  Status HideUpdate(const Job& job, Outcome& outcome);

  // Handles a job of the kind SECURE.
  Result<Outcome> Answer(const Job& job);

 private:
  const bool demands_it_;
  const size_t min_cohort_;
  bool has_hidden_training_ = false;
  std::optional<secure::Participant> participant_;  // Of the last fit.
};

}  // namespace fedagg::sdk

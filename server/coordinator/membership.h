#pragma once

#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "server/coordinator/client_registry.h"
#include "server/coordinator/plan.h"
#include "server/coordinator/quorum.h"

namespace fedagg {

// The name in a client's properties. Nothing if there is no name, and an error if it is invalid.
using ClaimedName = Result<std::optional<std::string>>;

// Decides who may take part in a run, and who must answer.
//
// An open membership admits any client, and draws each cohort from the clients that are free. A
// fixed membership is for --deterministic. It keeps to the first clients, and makes sure that no
// choice depends on timing. No other part of the coordinator knows about --deterministic. A
// sampled membership is open too, but draws its cohorts with secret coins.
class Membership {
 public:
  // The attempt that needs a cohort.
  struct Attempt {
    uint64_t round;
    uint64_t number;     // The first attempt at a round has number 1.
    double fair_credit;  // See CoordinatorState.
  };

  // `saved` holds the members of a resumed run, and is nothing for a new run. `plan` and `clients`
  // must outlive the membership.
  static std::unique_ptr<Membership> Make(const RunPlan& plan, ClientRegistry& clients,
                                          std::optional<std::set<std::string>> saved);

  virtual ~Membership() = default;

  Quorum& quorum() { return quorum_; }
  const Quorum& quorum() const { return quorum_; }

  // The clients whose names a checkpoint must store, and whose records are never retired.
  virtual const std::set<std::string>& members() const = 0;

  // Why a client that has just reported its name may not take part. Nothing if it may.
  virtual std::optional<std::string> WhyNotAdmitted(const ClaimedName& name) const = 0;

  // Call it when a client has been admitted. Returns the properties that the run should use for it.
  virtual ScalarMap OnAdmitted(ClientRecord& history, const ScalarMap& reported) = 0;

  // Call it when the first clients have reported their properties. An error means that the run
  // cannot start with these clients, and then the call may be repeated later.
  virtual Status OnSurveyed() = 0;

  // The connected clients, in the order in which they are asked for the initial parameters.
  virtual std::vector<std::string> ParameterSources() const = 0;

  // Updates the quorum for the attempt, and returns why the attempt cannot start yet. Nothing if it
  // can start. `counts` are the registry's current counts.
  virtual std::optional<std::string> CheckCohort(const Attempt& attempt,
                                                 const ClientRegistry::Counts& counts) = 0;

  // If CheckCohort has just returned nothing, every chosen client is connected and free. If a hook
  // selects the cohort, this chooses all clients that the hook may select.
  virtual Selection DrawCohort(const Attempt& attempt) const = 0;

  // Set if a round needs an answer from its whole cohort. The text is the round's error when an
  // answer is missing. Such a round also waits for a client that disconnects to come back.
  virtual std::optional<std::string_view> whole_cohort_rule() const = 0;

  // Whether a round that is interrupted must be evaluated after a restart.
  virtual bool needs_every_evaluation() const = 0;

 protected:
  explicit Membership(const RunPlan& plan) : quorum_(plan) {}

 private:
  Quorum quorum_;
};

}  // namespace fedagg

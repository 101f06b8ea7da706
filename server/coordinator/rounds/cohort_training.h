#pragma once

#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>

#include "server/coordinator/membership.h"
#include "server/coordinator/rounds/layout_vote.h"
#include "server/coordinator/task_group.h"

namespace fedagg {

// The fitting phase of one attempt. It sends the fit to a cohort, passes on the usable
// updates, and decides when the attempt has waited long enough.
class CohortTraining {
 public:
  using OnUpdate = std::function<void(const std::string& name, const TaskResponse&)>;

  // Sends the fit to every chosen client. All of them must be connected and free. `origin` is the
  // start of the attempt. The references must outlive this object.
  CohortTraining(const RunPlan& plan, StepContext& step, ClientRegistry& clients,
                 Membership& membership, const Selection& selection, uint64_t round,
                 TimePoint origin, OnUpdate on_update);

  // Returns false if the client's answer was not awaited.
  bool OnAnswer(const Connection& connection, const OpenTask& task, const Answer& answer);
  void OnLeft(const Connection& connection, const std::string& reason);

  // A client that disconnected during its fit gets the fit again, if it still meets --require.
  void OnIntroduced(Connection& connection);

  // Returns true when training is over, and must not be called again then. If the time has
  // `expired`, training ends without the missing answers.
  bool Advance(bool expired);

  // Ends training now, and blames no client.
  void Stop(const std::string& reason) { tasks_.Stop(reason); }

  // After Advance has returned true: why the updates cannot make a model. Nothing if they can.
  std::optional<std::string> WhyNoModel() const;

  // Whether a client of the cohort turned out to have no fit.
  bool found_evaluator() const { return found_evaluator_; }

  // Call it only while training is not over.
  std::string WaitingFor() const;

  const TaskGroup::Collected& collected() const { return tasks_.collected(); }

 private:
  void CloseIfFull(bool expired);
  void CountFailures();

  const RunPlan& plan_;
  StepContext& step_;
  ClientRegistry& clients_;
  Membership& membership_;
  const Selection& selection_;
  const OnUpdate on_update_;

  TaskGroup tasks_;
  std::set<std::string> disconnected_;  // These clients left before they answered.
  std::map<std::string, LayoutProposal> proposals_;
  bool all_answered_ = false;
  bool found_evaluator_ = false;
};

}  // namespace fedagg

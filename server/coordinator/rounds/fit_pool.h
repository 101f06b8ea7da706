#pragma once

#include <deque>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "server/coordinator/membership.h"
#include "server/coordinator/rounds/layout_vote.h"
#include "server/coordinator/step_context.h"

namespace fedagg {

// A fit of an asynchronous run. It may last for several rounds.
struct PoolFit {
  std::string client;
  std::string hardware_class;
  uint64_t base;  // The round that made the model which the client was sent.
  TimePoint assigned;

  // The other fields are set when the fit has ended.
  TaskEnd end = TaskEnd::kOpen;
  TimePoint ended;
  Duration fetch{};
  Result<ClientResult> result = Error{};  // If it is not an error, the runtime holds the update.
  std::optional<LayoutProposal> proposal;
};

// Keeps up to --concurrency clients at work, for the whole of an asynchronous run. A fit that has
// ended waits here until a round takes it, and its client gets no other fit meanwhile.
class FitPool {
 public:
  // All arguments must outlive this object.
  FitPool(const RunPlan& plan, StepContext& step, ClientRegistry& clients, Membership& membership)
      : plan_(plan), step_(step), clients_(clients), membership_(membership) {}

  // Sends the global model, which is that of round `base`, to as many clients as there are free
  // places. They are drawn uniformly from the free clients for which `may_train` is true. A draw
  // that preferred the client that has just answered would favour the fast clients.
  void Replenish(uint64_t base, const std::function<bool(Connection&)>& may_train);

  // Returns false if the answer is not that of a fit in this pool.
  bool OnAnswer(const Connection& connection, const OpenTask& task, const Answer& answer);
  void OnLeft(const Connection& connection, const std::string& reason);

  // Ends each fit that has taken longer than --round-timeout.
  void EndOverdueFits();
  TimePoint NextDeadline() const;

  // Removes and returns the fit that ended first, if any.
  std::optional<PoolFit> TakeEnded();

  // Call it when the run ends. The clients at work then have no task, so they can be dismissed.
  void Abandon();

  // Call it when round one has settled another layout than that of the first model.
  void OnLayoutChanged() { has_layout_changed_ = true; }
  bool has_layout_changed() const { return has_layout_changed_; }

  // By the time at which they were sent.
  const std::map<TaskId, PoolFit>& open_fits() const { return open_; }

 private:
  void Send(Connection& connection, uint64_t base);
  void End(TaskId task, TaskEnd end, Result<ClientResult> result);

  const RunPlan& plan_;
  StepContext& step_;
  ClientRegistry& clients_;
  Membership& membership_;

  std::map<TaskId, PoolFit> open_;
  std::deque<PoolFit> ended_;
  std::set<std::string> ended_names_;
  size_t held_updates_ = 0;  // How many of `ended_` have an update.
  uint64_t draws_ = 0;
  bool has_layout_changed_ = false;
};

}  // namespace fedagg

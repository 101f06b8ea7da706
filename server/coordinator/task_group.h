#pragma once

#include <functional>
#include <set>
#include <string>
#include <vector>

#include "server/coordinator/client_registry.h"
#include "server/coordinator/plan.h"
#include "server/coordinator/step_context.h"

namespace fedagg {

// Sends one task that carries the model to many clients, and collects their answers. Every task
// that it sends ends as either an accepted result or a rejection.
class TaskGroup {
 public:
  struct Spec {
    TaskKind kind;     // kFit, kEvaluate or kSync.
    uint64_t round;    // For the task's config and for the log.
    TimePoint origin;  // The timeline counts seconds from this time.
  };

  struct Collected {
    // Replaces a record's results with these, and appends to its timeline.
    void AddTo(TaskResults& record_results, std::vector<TaskSpan>& record_timeline) const {
      record_results = results;
      record_timeline.insert(record_timeline.end(), timeline.begin(), timeline.end());
    }

    TaskResults results;  // Without the means. See FinishResults.
    std::vector<TaskSpan> timeline;
  };

  // `plan`, `step` and `clients` must outlive this object.
  TaskGroup(const RunPlan& plan, StepContext& step, ClientRegistry& clients, Spec spec)
      : plan_(plan), step_(step), clients_(clients), spec_(spec) {}

  // The client must have no open task.
  void Send(Connection& connection);

  // Advance sends the task as soon as the client has no open task.
  void SendWhenFree(const Connection& connection) { queued_.insert(connection.id); }

  // Sends the task to a rejected client that has a new connection, and removes the rejection.
  void SendAgain(Connection& connection);

  // Accepts or rejects the answer of an awaited client. `on_accepted` may be empty.
  void OnAnswer(const Connection& connection, const OpenTask& task, const Answer& answer,
                const std::function<void(const ClientResult&)>& on_accepted = {});

  // Rejects the client if it is awaited or queued.
  void OnLeft(const Connection& connection, const std::string& reason);

  // Sends the queued tasks that can be sent. If the time has `expired`, rejects every client that
  // has not answered. Returns true when no client is awaited or queued.
  bool Advance(bool expired);

  // These two stop waiting, and reject without a warning, because the clients did nothing wrong.
  void Stop(const std::string& reason);
  void MarkOutrun(Connection& connection, std::string reason);

  // Turns an accepted result into a rejection.
  void Revoke(const std::string& name, std::string reason);

  // The clients that have the task and have not answered.
  const std::set<ConnectionId>& awaited() const { return awaited_; }
  const std::set<ConnectionId>& queued() const { return queued_; }

  const TaskResults& results() const { return collected_.results; }
  const Collected& collected() const& { return collected_; }
  Collected collected() && { return std::move(collected_); }

 private:
  void EndSpan(const OpenTask& task, TaskEnd end);
  void Reject(const std::string& name, TaskEnd end, std::string reason);
  void RejectAwaited(TaskEnd end, const std::string& reason);

  const RunPlan& plan_;
  StepContext& step_;
  ClientRegistry& clients_;
  const Spec spec_;
  std::set<ConnectionId> awaited_;
  std::set<ConnectionId> queued_;
  Collected collected_;
};

}  // namespace fedagg

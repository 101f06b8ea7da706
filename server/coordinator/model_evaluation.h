#pragma once

#include <optional>
#include <string>

#include "server/coordinator/task_group.h"

namespace fedagg {

// One evaluation of the global model, by clients and by the server's command or hook. A round
// and the `eval` command both use it. The `sync` command uses it too, only to deliver the model.
class ModelEvaluation {
 public:
  // The kind is kEvaluate or kSync. For kEvaluate, this starts the server's evaluation if the plan
  // has one. `plan`, `step` and `clients` must outlive this object.
  ModelEvaluation(const RunPlan& plan, StepContext& step, ClientRegistry& clients,
                  TaskGroup::Spec spec);

  // Both skip a client that cannot take this kind of task. AskIfFree also skips a busy client.
  void AskIfFree(Connection& connection);
  void AskWhenFree(const Connection& connection);

  // Returns false if the client's answer was not awaited.
  bool OnAnswer(Connection& connection, const OpenTask& task, const Answer& answer);
  void OnLeft(const Connection& connection, const std::string& reason) {
    tasks_.OnLeft(connection, reason);
  }
  void OnModelEvaluated(const event::ModelEvaluated& evaluated);

  // Returns true when the evaluation is over. If the time has `expired`, everything that is still
  // open fails.
  bool Advance(bool expired);

  // Records every task that has been sent and is still open as failed, without a warning.
  void Stop(const std::string& reason);

  // Stops waiting for the clients, who did nothing wrong. The server's own evaluation goes on.
  void OutrunClients(const std::string& reason);

  // Whether at least half of the clients that were asked have answered or left.
  bool has_heard_from_half() const {
    return 2 * tasks_.awaited().size() <= tasks_.collected().timeline.size();
  }

  // Call it only while the evaluation is not over.
  std::string WaitingFor() const;

  const std::optional<ServerEvaluation>& server() const { return server_; }
  const TaskGroup::Collected& collected() const& { return tasks_.collected(); }
  TaskGroup::Collected collected() && { return std::move(tasks_).collected(); }

 private:
  bool CanTake(const Connection& connection) const;

  const RunPlan& plan_;
  StepContext& step_;
  ClientRegistry& clients_;
  const TaskGroup::Spec spec_;
  TaskGroup tasks_;
  std::optional<TaskId> server_task_;  // Set while the server's evaluation is awaited.
  std::optional<ServerEvaluation> server_;
};

}  // namespace fedagg

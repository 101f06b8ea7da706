#include "server/coordinator/model_evaluation.h"

#include <utility>

#include "server/coordinator/tasks.h"

namespace fedagg {

ModelEvaluation::ModelEvaluation(const RunPlan& plan, StepContext& step, ClientRegistry& clients,
                                 TaskGroup::Spec spec)
    : plan_(plan), step_(step), clients_(clients), spec_(spec), tasks_(plan, step, clients, spec) {
  if (spec.kind != TaskKind::kEvaluate || !plan.evaluator) return;
  server_task_ = step.NewTaskId();
  step.Emit(effect::EvaluateModel{*server_task_, spec.round});
}

bool ModelEvaluation::CanTake(const Connection& connection) const {
  if (!connection.introduced) return false;
  return spec_.kind == TaskKind::kSync || (connection.evaluates && !connection.profile.unmet);
}

void ModelEvaluation::AskIfFree(Connection& connection) {
  if (CanTake(connection) && !connection.task) tasks_.Send(connection);
}

void ModelEvaluation::AskWhenFree(const Connection& connection) {
  if (CanTake(connection)) tasks_.SendWhenFree(connection);
}

bool ModelEvaluation::OnAnswer(Connection& connection, const OpenTask& task, const Answer& answer) {
  if (!tasks_.awaited().contains(connection.id)) return false;
  if (spec_.kind == TaskKind::kEvaluate && std::holds_alternative<NotImplemented>(answer)) {
    connection.evaluates = false;
  }
  tasks_.OnAnswer(connection, task, answer);
  return true;
}

void ModelEvaluation::OnModelEvaluated(const event::ModelEvaluated& evaluated) {
  if (server_task_ != evaluated.task) return;
  server_task_.reset();
  server_ = evaluated.evaluation;
  if (server_->failure) {
    step_.Warn("round {}: {} failed: {}", spec_.round, NameOf(*plan_.evaluator), *server_->failure);
  }
}

bool ModelEvaluation::Advance(bool expired) {
  const bool clients_are_done = tasks_.Advance(expired);
  if (server_task_ && expired) {
    OnModelEvaluated({*server_task_, {.failure = NoAnswerWithin(plan_.round_timeout)}});
  }
  return clients_are_done && !server_task_;
}

void ModelEvaluation::Stop(const std::string& reason) {
  if (std::exchange(server_task_, std::nullopt)) server_ = ServerEvaluation{.failure = reason};
  tasks_.Stop(reason);
}

void ModelEvaluation::OutrunClients(const std::string& reason) {
  const std::set<ConnectionId> awaited = tasks_.awaited();  // MarkOutrun changes the original.
  for (const ConnectionId id : awaited) tasks_.MarkOutrun(*clients_.Find(id), reason);
}

std::string ModelEvaluation::WaitingFor() const {
  if (!tasks_.awaited().empty()) return ListOpenTasks(tasks_.awaited(), clients_);
  if (server_task_) return std::string(NameOf(*plan_.evaluator));
  return ListNames(tasks_.queued(), clients_) + " to finish an earlier task";
}

}  // namespace fedagg

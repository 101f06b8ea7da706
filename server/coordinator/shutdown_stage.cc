#include "server/coordinator/shutdown_stage.h"

#include <utility>

#include "core/text/text.h"

namespace fedagg {

ShutdownStage::ShutdownStage(const RunPlan& plan, StepContext& step, ClientRegistry& clients,
                             Ending ending)
    : RunStage(step, Phase::kDraining, plan.shutdown_timeout),
      plan_(plan),
      step_(step),
      clients_(clients),
      ending_(std::move(ending)) {
  std::vector<ConnectionId> idle;
  for (const auto& [id, connection] : clients_.connections()) {
    if (!connection.task) idle.push_back(id);
  }
  if (!idle.empty()) step_.Emit(effect::Dismiss{std::move(idle), ending_.outcome});
}

void ShutdownStage::AdvancePhase() {
  if (phase() == Phase::kFinished) return;
  if (!ending_.outcome.ok()) clients_.reconnects().GiveUp();
  const bool all_left = clients_.size() == 0;
  if (!timer().ShouldEnd(all_left, clients_.reconnects())) return;
  for (const auto& [id, connection] : clients_.connections()) {
    if (connection.task) {
      step_.Warn("stopping although {} has not finished {}", connection.name,
                 NameOf(connection.task->kind));
      Dismiss(id);
    } else if (ending_.outcome.ok()) {
      step_.Warn("stopping although {} has not left; the run's next start tells it again",
                 connection.name);
    }
  }
  timer().Enter(Phase::kFinished, std::nullopt);
  if (ending_.saves_fleet) step_.Emit(effect::SaveFleet{clients_.UnsavedRecord()});
  step_.Emit(effect::Finish{ending_.outcome, all_left, ending_.state});
}

void ShutdownStage::OnJoined(Connection& connection) {
  clients_.reconnects().OnJoined(step_.now());
  Dismiss(connection.id);
}

bool ShutdownStage::OnAnswer(Connection& connection, const OpenTask& task, const Answer&) {
  if (!std::exchange(connection.introduced, true)) clients_.reconnects().OnJoined(step_.now());
  if (task.kind != TaskKind::kProperties) ++clients_.ChangeHistory(connection.name).late;
  Dismiss(connection.id);
  return true;
}

std::string ShutdownStage::WaitingFor() const {
  return Pluralize(clients_.size(), "client") + " to finish and leave";
}

}  // namespace fedagg

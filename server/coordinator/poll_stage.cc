#include "server/coordinator/poll_stage.h"

#include <utility>

#include "server/coordinator/task_results.h"

namespace fedagg {

PollStage::PollStage(const RunPlan& plan, StepContext& step, ClientRegistry& clients,
                     ActiveCommand& commands, uint64_t round)
    : RunStage(step, Phase::kPolling, plan.round_timeout),
      commands_(commands),
      spec_{commands.current() == Command::kEval ? TaskKind::kEvaluate : TaskKind::kSync, round,
            step.now()},
      evaluation_(plan, step, clients, spec_) {
  for (const auto& [id, connection] : clients.connections()) evaluation_.AskWhenFree(connection);
}

void PollStage::AdvancePhase() {
  if (!evaluation_.Advance(timer().expired())) return;
  EvaluationRecord record{.round = spec_.round, .server = evaluation_.server()};
  record.results = std::move(evaluation_).collected().results;
  FinishResults(record.results);
  if (spec_.kind == TaskKind::kSync) {
    commands_.FinishSync(record.results);
  } else {
    commands_.FinishEval(std::move(record));
  }
  Finish();
}

}  // namespace fedagg

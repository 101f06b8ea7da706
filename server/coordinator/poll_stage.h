#pragma once

#include <string>

#include "server/coordinator/active_command.h"
#include "server/coordinator/model_evaluation.h"
#include "server/coordinator/run_stage.h"

namespace fedagg {

// The stage of a `sync` or `eval` command. It gives the global model to all clients, waits for busy
// clients too, and then replies to the command.
class PollStage final : public RunStage {
 public:
  // `round` is the round that made the global model.
  PollStage(const RunPlan& plan, StepContext& step, ClientRegistry& clients,
            ActiveCommand& commands, uint64_t round);

  std::string WaitingFor() const override { return evaluation_.WaitingFor(); }
  bool HasOpenWork() const override { return true; }

  void OnLeft(const Connection& connection, const std::string& reason) override {
    evaluation_.OnLeft(connection, reason);
  }
  bool OnAnswer(Connection& connection, const OpenTask& task, const Answer& answer) override {
    return evaluation_.OnAnswer(connection, task, answer);
  }
  void OnModelEvaluated(const event::ModelEvaluated& evaluated) override {
    evaluation_.OnModelEvaluated(evaluated);
  }

 private:
  void AdvancePhase() override;

  ActiveCommand& commands_;
  const TaskGroup::Spec spec_;
  ModelEvaluation evaluation_;
};

}  // namespace fedagg

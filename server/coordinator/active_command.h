#pragma once

#include <optional>

#include "server/coordinator/client_registry.h"
#include "server/coordinator/plan.h"
#include "server/coordinator/run_progress.h"
#include "server/coordinator/step_context.h"

namespace fedagg {

// Holds the operator's command from its arrival to its reply, and makes sure that each command gets
// exactly one reply. It holds at most one command, and refuses others until it has replied.
class ActiveCommand {
 public:
  // All arguments must outlive this object.
  ActiveCommand(const RunPlan& plan, StepContext& step, const ClientRegistry& clients,
                const RunProgress& progress)
      : plan_(plan), step_(step), clients_(clients), progress_(progress) {}

  // Opens the command. Returns false, and replies with the reason, if the command is refused.
  bool Open(const event::CommandReceived& received, bool run_is_ending);

  // The kind of the open command, if there is one.
  std::optional<Command::Kind> current() const;

  // Call it between two stages. Replies to `start`, and to a `train` that has all its rounds.
  void ReplyIfDone();

  // These three reply to the open command, which must be of their kind.
  void FinishSave();
  void FinishSync(const TaskResults& results);
  void FinishEval(EvaluationRecord record);

  // Replies to the open command, if there is one, with an error.
  void OnRunEnded(const Status& outcome);

 private:
  struct OpenCommand {
    CommandId id;
    Command::Kind kind;
    uint64_t start_round;  // The run's round when the command arrived.
    uint64_t last_round;   // The last round to train.
  };

  std::optional<Error> WhyRefused(bool run_is_ending) const;
  CommandResult CurrentResult() const;
  void Reply(Result<CommandResult> result);

  const RunPlan& plan_;
  StepContext& step_;
  const ClientRegistry& clients_;
  const RunProgress& progress_;
  std::optional<OpenCommand> open_;
};

}  // namespace fedagg

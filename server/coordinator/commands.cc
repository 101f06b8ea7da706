// How the coordinator carries out an operator's commands.

#include <utility>

#include "core/text/text.h"
#include "core/text/units.h"
#include "server/coordinator/coordinator.h"
#include "server/coordinator/early_stopping.h"
#include "server/coordinator/task_results.h"

namespace fedagg {
namespace {

Error FirstOf(const std::vector<Rejection>& rejected, std::string_view what) {
  const auto& [client, reason] = rejected.front();
  return Fail("{}; {}: {}", what, client, reason);
}

Status JudgeSync(const TaskResults& tally) {
  const size_t missed = tally.rejected.size();
  if (missed == 0) return tally.accepted.empty() ? Fail("no client is connected") : Status();
  return FirstOf(tally.rejected, fmt::format("{} of {} did not take the model", missed,
                                             Pluralize(missed + tally.accepted.size(), "client")));
}

Status JudgeEvaluation(const EvaluationRecord& poll) {
  if (poll.server && poll.server->failure) {
    return Fail("the --evaluate-command failed: {}", *poll.server->failure);
  }
  if (poll.server || poll.tally.loss) return {};
  if (!poll.tally.accepted.empty()) return Fail("num_examples is 0 in every evaluation");
  if (poll.tally.rejected.empty()) return Fail("no client that evaluates is connected");
  return FirstOf(poll.tally.rejected, "no client gave a usable evaluation");
}

}  // namespace

void Coordinator::On(const event::CommandReceived& ordered) {
  const auto& [id, order] = ordered;
  if (auto refusal = WhyNoOrder()) {
    effects_.emplace_back(effect::ReplyToCommand{id, *std::move(refusal)});
    return;
  }
  Say(LogLevel::kInfo, "command: {}", Command::kNames.at(order.kind));
  order_ = {id, order.kind, progress_.round,
            order.rounds ? progress_.round + *order.rounds : plan_.rounds};
  const bool needs_clients =
      order.kind == Command::kStart || (order.kind != Command::kSave && !has_gathered_);
  if (!needs_clients && has_model_) return Proceed();
  // A model that still awaits its evaluation is on disk, and adopting it would need clients.
  if (!needs_clients && resumed_) return progress_.unevaluated ? Proceed() : AdoptInitialModel();
  join_deadline_ = now_ + plan_.join_timeout;
  Enter(Phase::kGathering, plan_.join_timeout);
}

std::optional<Error> Coordinator::WhyNoOrder() const {
  if (!plan_.wait_for_commands) {
    return Fail("the server was started without --wait-for-commands, so it takes only 'stop'");
  }
  if (IsEnding()) return Fail("the run is ending");
  if (order_) return Fail("the server is busy with '{}'", Command::kNames.at(order_->kind));
  return std::nullopt;
}

void Coordinator::On(const event::StopRequested&) {
  if (IsEnding()) return;
  Say(LogLevel::kInfo, "command: stop");
  if (!HasOpenWork(phase_)) return EndRun({});
  stop_deadline_ = now_ + plan_.shutdown_timeout;
}

void Coordinator::Proceed() {
  const bool complete = IsComplete(progress_, plan_);
  if (order_ &&
      (order_->kind == Command::kStart ||
       (order_->kind == Command::kTrain && (complete || progress_.round >= order_->until)))) {
    ReplyToCommand(Accomplished());
  }
  if (IsEnding()) return EndRun(outcome_);
  if (!plan_.wait_for_commands) return complete ? EndRun({}) : BeginAttempt();
  if (!order_) return Enter(Phase::kIdle, std::nullopt);
  if (order_->kind == Command::kTrain) return BeginAttempt();
  if (order_->kind != Command::kSave) return BeginPoll();
  effects_.emplace_back(effect::KeepModel{progress_.round});
  ReplyToCommand(Accomplished());
  Enter(Phase::kIdle, std::nullopt);
}

CommandResult Coordinator::Accomplished() const {
  return {.round = progress_.round,
          .trained = progress_.round - order_->from,
          .complete = IsComplete(progress_, plan_),
          .clients = fleet_.size()};
}

void Coordinator::ReplyToCommand(Result<CommandResult> result) {
  effects_.emplace_back(
      effect::ReplyToCommand{std::exchange(order_, std::nullopt)->id, std::move(result)});
}

void Coordinator::BeginPoll() {
  Enter(Phase::kPolling, plan_.round_timeout);
  poll_ = {progress_.round};
  const bool evaluates = order_->kind == Command::kEval;
  for (const auto& [id, connection] : fleet_.connections()) {
    if (evaluates && (!connection.evaluates || connection.profile.unmet)) continue;
    if (connection.introduced) unpolled_.insert(id);
  }
  if (evaluates) EvaluateOnServer();
}

void Coordinator::StepPolling() {
  const bool evaluates = order_->kind == Command::kEval;
  std::erase_if(unpolled_, [&](ConnectionId id) {
    Connection& connection = *fleet_.Find(id);
    if (Expired()) {
      poll_.tally.rejected.push_back(
          {connection.name, "still busy after " + FormatDuration(plan_.round_timeout)});
    } else if (!connection.task) {
      Assign(connection, evaluates ? TaskKind::kEvaluate : TaskKind::kSync);
    } else {
      return false;
    }
    return true;
  });
  if (!unpolled_.empty() || !CloseEvaluations()) return;

  Complete(poll_.tally);
  CommandResult done = Accomplished();
  done.clients = poll_.tally.accepted.size();
  if (evaluates) {
    effects_.emplace_back(effect::SaveEvaluation{poll_});
    done.evaluation = poll_;
  }
  const Status verdict = evaluates ? JudgeEvaluation(poll_) : JudgeSync(poll_.tally);
  ReplyToCommand(verdict.ok() ? Result<CommandResult>(std::move(done)) : verdict.error());
  Proceed();
}

}  // namespace fedagg

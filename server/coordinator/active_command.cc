#include "server/coordinator/active_command.h"

#include <utility>

#include "core/text/text.h"
#include "server/coordinator/task_results.h"

namespace fedagg {
namespace {

Error WithFirstRejection(std::string_view problem, const TaskResults& results) {
  const auto& [client, reason] = results.rejected.front();
  return Fail("{}; {}: {}", problem, client, reason);
}

Status CheckSync(const TaskResults& results) {
  const size_t missed = results.rejected.size();
  if (missed == 0) return results.accepted.empty() ? Fail("no client is connected") : Status();
  return WithFirstRejection(fmt::format("{} of {} did not take the model", missed,
                                        Pluralize(missed + results.accepted.size(), "client")),
                            results);
}

Status CheckEvaluation(const EvaluationRecord& record) {
  if (record.server && record.server->failure) {
    return Fail("the evaluation on the server failed: {}", *record.server->failure);
  }
  if (record.server || HasExamples(record.results)) return {};
  if (!record.results.accepted.empty()) return Fail("num_examples is 0 in every evaluation");
  if (record.results.rejected.empty()) return Fail("no client that evaluates is connected");
  return WithFirstRejection("no client gave a usable evaluation", record.results);
}

}  // namespace

bool ActiveCommand::Open(const event::CommandReceived& received, bool run_is_ending) {
  const auto& [id, command] = received;
  if (auto refusal = WhyRefused(run_is_ending)) {
    step_.Emit(effect::ReplyToCommand{id, *std::move(refusal)});
    return false;
  }
  step_.Info("command: {}", Command::kNames.at(command.kind));
  const uint64_t round = progress_.round();
  open_ = {id, command.kind, round, command.rounds ? round + *command.rounds : UINT64_MAX};
  return true;
}

std::optional<Error> ActiveCommand::WhyRefused(bool run_is_ending) const {
  if (!plan_.wait_for_commands) {
    return Fail("the server was started without --wait-for-commands, so it takes only 'stop'");
  }
  if (run_is_ending) return Fail("the run is ending");
  if (open_) return Fail("the server is busy with '{}'", Command::kNames.at(open_->kind));
  return std::nullopt;
}

std::optional<Command::Kind> ActiveCommand::current() const {
  return open_ ? std::optional(open_->kind) : std::nullopt;
}

void ActiveCommand::ReplyIfDone() {
  if (!open_) return;
  const bool has_trained = progress_.IsComplete() || progress_.round() >= open_->last_round;
  if (open_->kind == Command::kStart || (open_->kind == Command::kTrain && has_trained)) {
    Reply(CurrentResult());
  }
}

void ActiveCommand::FinishSave() {
  step_.Emit(effect::KeepModel{progress_.round()});
  Reply(CurrentResult());
}

void ActiveCommand::FinishSync(const TaskResults& results) {
  if (const Status synced = CheckSync(results); !synced.ok()) return Reply(synced.error());
  CommandResult result = CurrentResult();
  result.clients = results.accepted.size();
  Reply(std::move(result));
}

void ActiveCommand::FinishEval(EvaluationRecord record) {
  step_.Emit(effect::SaveEvaluation{record});
  if (const Status usable = CheckEvaluation(record); !usable.ok()) return Reply(usable.error());
  CommandResult result = CurrentResult();
  result.clients = record.results.accepted.size();
  result.evaluation = std::move(record);
  Reply(std::move(result));
}

void ActiveCommand::OnRunEnded(const Status& outcome) {
  if (open_) Reply(outcome.ok() ? Fail("the run was stopped first") : outcome.error());
}

CommandResult ActiveCommand::CurrentResult() const {
  return {.round = progress_.round(),
          .trained = progress_.round() - open_->start_round,
          .complete = progress_.IsComplete(),
          .clients = clients_.size()};
}

void ActiveCommand::Reply(Result<CommandResult> result) {
  step_.Emit(effect::ReplyToCommand{std::exchange(open_, std::nullopt)->id, std::move(result)});
}

}  // namespace fedagg

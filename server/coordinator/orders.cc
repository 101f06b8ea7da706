// How the coordinator carries out an operator's commands.

#include <utility>

#include "core/base/text.h"
#include "core/base/units.h"
#include "server/coordinator/coordinator.h"
#include "server/coordinator/goal.h"
#include "server/coordinator/tally.h"

namespace fedagg {
namespace {

Error FirstOf(const std::vector<Rejection>& rejected, std::string_view what) {
  const auto& [client, reason] = rejected.front();
  return Fail("{}; {}: {}", what, client, reason);
}

Status JudgeSync(const Tally& tally) {
  const size_t missed = tally.rejected.size();
  if (missed == 0) return tally.accepted.empty() ? Fail("no client is connected") : Status();
  return FirstOf(tally.rejected, fmt::format("{} of {} did not take the model", missed,
                                             Counted(missed + tally.accepted.size(), "client")));
}

Status JudgeEvaluation(const PollRecord& poll) {
  if (poll.server && poll.server->failure) {
    return Fail("the --evaluate-command failed: {}", *poll.server->failure);
  }
  if (poll.server || poll.tally.loss) return {};
  if (!poll.tally.accepted.empty()) return Fail("num_examples is 0 in every evaluation");
  if (poll.tally.rejected.empty()) return Fail("no client that evaluates is connected");
  return FirstOf(poll.tally.rejected, "no client gave a usable evaluation");
}

}  // namespace

void Coordinator::On(const event::Ordered& ordered) {
  const auto& [id, order] = ordered;
  if (auto refusal = WhyNoOrder()) {
    effects_.emplace_back(effect::Acknowledge{id, *std::move(refusal)});
    return;
  }
  Say(LogLevel::kInfo, "command: {}", Order::kNames.at(order.kind));
  order_ = {id, order.kind, order.rounds ? progress_.round + *order.rounds : plan_.rounds};
  if (has_model_ && order.kind != Order::kStart) return Proceed();
  join_deadline_ = now_ + plan_.join_timeout;
  Enter(Phase::kGathering, plan_.join_timeout);
}

std::optional<Error> Coordinator::WhyNoOrder() const {
  if (!plan_.wait_for_commands) {
    return Fail("the server was started without --wait-for-commands, so it takes only 'stop'");
  }
  if (order_) return Fail("the server is busy with '{}'", Order::kNames.at(order_->kind));
  return phase_ == Phase::kIdle ? std::nullopt : std::optional(Fail("the run is ending"));
}

void Coordinator::On(const event::StopOrdered&) {
  if (phase_ == Phase::kDraining || stop_deadline_ || interrupted_) return;
  Say(LogLevel::kInfo, "command: stop");
  const bool has_work_open = phase_ == Phase::kAdopting || phase_ >= Phase::kFitting;
  if (!has_work_open) return EndRun({});
  stop_deadline_ = now_ + plan_.shutdown_timeout;
}

void Coordinator::Proceed() {
  const bool complete = IsComplete(progress_, plan_);
  if (order_ &&
      (order_->kind == Order::kStart ||
       (order_->kind == Order::kTrain && (complete || progress_.round >= order_->until)))) {
    Acknowledge(Accomplishment{progress_.round, fleet_.size()});
  }
  if (interrupted_ || stop_deadline_) return EndRun(outcome_);
  if (!plan_.wait_for_commands) return complete ? EndRun({}) : BeginAttempt();
  if (!order_) return Enter(Phase::kIdle, std::nullopt);
  if (order_->kind == Order::kTrain) return BeginAttempt();
  if (order_->kind != Order::kSave) return BeginPoll();
  effects_.emplace_back(effect::KeepModel{progress_.round});
  Acknowledge(Accomplishment{progress_.round, fleet_.size()});
  Enter(Phase::kIdle, std::nullopt);
}

void Coordinator::Acknowledge(Result<Accomplishment> result) {
  effects_.emplace_back(
      effect::Acknowledge{std::exchange(order_, std::nullopt)->id, std::move(result)});
}

void Coordinator::BeginPoll() {
  Enter(Phase::kPolling, plan_.round_timeout);
  poll_ = {progress_.round};
  const bool evaluates = order_->kind == Order::kEval;
  for (const auto& [id, connection] : fleet_.connections()) {
    if (evaluates && (!connection.evaluates || connection.profile.unmet)) continue;
    if (connection.introduced) unpolled_.insert(id);
  }
  if (evaluates) EvaluateOnServer();
}

void Coordinator::StepPolling() {
  const bool evaluates = order_->kind == Order::kEval;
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
  Accomplishment done{poll_.round, poll_.tally.accepted.size()};
  if (evaluates) {
    effects_.emplace_back(effect::SaveEvaluation{poll_});
    done.evaluation = poll_;
  }
  const Status verdict = evaluates ? JudgeEvaluation(poll_) : JudgeSync(poll_.tally);
  Acknowledge(verdict.ok() ? Result<Accomplishment>(std::move(done)) : verdict.error());
  Proceed();
}

}  // namespace fedagg

#include "server/coordinator/task_group.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "core/text/units.h"
#include "server/coordinator/task_results.h"
#include "server/coordinator/tasks.h"

namespace fedagg {

void TaskGroup::Send(Connection& connection) {
  SendTask(step_, connection, spec_.kind, TaskConfig(plan_, connection, spec_.kind, spec_.round));
  awaited_.insert(connection.id);
  connection.task->span = collected_.timeline.size();
  collected_.timeline.push_back({connection.name, spec_.kind, Seconds(step_.now() - spec_.origin)});
}

void TaskGroup::SendAgain(Connection& connection) {
  std::erase_if(collected_.results.rejected,
                [&](const Rejection& rejection) { return rejection.client == connection.name; });
  Send(connection);
}

void TaskGroup::OnAnswer(const Connection& connection, const OpenTask& task, const Answer& answer,
                         const std::function<void(const ClientResult&)>& on_accepted) {
  FEDAGG_CHECK(awaited_.contains(connection.id));
  awaited_.erase(connection.id);
  auto result = ValidateAnswer(spec_.kind, answer, Seconds(step_.now() - task.assigned));
  const TaskEnd end = result.ok() ? TaskEnd::kAccepted : EndOfUnusable(answer);
  EndSpan(task, end);
  if (!result.ok()) return Reject(connection.name, end, result.error().message);
  if (spec_.kind == TaskKind::kFit) result->credential = connection.credential;
  if (on_accepted) on_accepted(*result);
  WarnOfNonFiniteMetric(step_, spec_.round, connection.name, result->metrics);
  collected_.results.accepted.emplace(connection.name, *std::move(result));
}

void TaskGroup::OnLeft(const Connection& connection, const std::string& reason) {
  if (queued_.erase(connection.id) > 0) {
    collected_.results.rejected.push_back({connection.name, "disconnected: " + reason});
  } else if (awaited_.erase(connection.id) > 0) {
    EndSpan(*connection.task, TaskEnd::kDisconnected);
    Reject(connection.name, TaskEnd::kDisconnected, "disconnected: " + reason);
  }
}

bool TaskGroup::Advance(bool expired) {
  if (expired) {
    for (const ConnectionId id : std::exchange(queued_, {})) {
      collected_.results.rejected.push_back(
          {clients_.Find(id)->name, "still busy after " + FormatDuration(plan_.round_timeout)});
    }
    RejectAwaited(TaskEnd::kTimeout, NoAnswerWithin(plan_.round_timeout));
  }
  std::erase_if(queued_, [&](ConnectionId id) {
    Connection& connection = *clients_.Find(id);
    if (connection.task) return false;
    Send(connection);
    return true;
  });
  return awaited_.empty() && queued_.empty();
}

void TaskGroup::Stop(const std::string& reason) { RejectAwaited(TaskEnd::kStopped, reason); }

void TaskGroup::MarkOutrun(Connection& connection, std::string reason) {
  awaited_.erase(connection.id);
  connection.task->outrun = true;
  EndSpan(*connection.task, TaskEnd::kOutrun);
  Reject(connection.name, TaskEnd::kOutrun, std::move(reason));
}

void TaskGroup::Revoke(const std::string& name, std::string reason) {
  std::ranges::find(collected_.timeline | std::views::reverse, name, &TaskSpan::client)->end =
      TaskEnd::kInvalid;
  collected_.results.accepted.erase(name);
  Reject(name, TaskEnd::kInvalid, std::move(reason));
}

void TaskGroup::EndSpan(const OpenTask& task, TaskEnd end) {
  TaskSpan& span = collected_.timeline.at(task.span);
  span.fetch = Seconds(task.fetch);
  span.execute = std::max(0.0, Seconds(step_.now() - task.assigned) - span.fetch);
  span.end = end;
}

void TaskGroup::Reject(const std::string& name, TaskEnd end, std::string reason) {
  const bool only_evaluates = spec_.kind == TaskKind::kFit && end == TaskEnd::kUnimplemented;
  if (end != TaskEnd::kStopped && end != TaskEnd::kOutrun && !only_evaluates) {
    const char* const answer = spec_.kind == TaskKind::kFit    ? "update"
                               : spec_.kind == TaskKind::kSync ? "answer to sync"
                                                               : "evaluation";
    step_.Warn("round {}: no usable {} from {}: {}", spec_.round, answer, name, reason);
  }
  collected_.results.rejected.push_back({name, std::move(reason)});
}

void TaskGroup::RejectAwaited(TaskEnd end, const std::string& reason) {
  for (const ConnectionId id : std::exchange(awaited_, {})) {
    const Connection& connection = *clients_.Find(id);
    EndSpan(*connection.task, end);
    Reject(connection.name, end, reason);
  }
}

}  // namespace fedagg

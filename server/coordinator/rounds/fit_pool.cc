#include "server/coordinator/rounds/fit_pool.h"

#include <utility>

#include "server/coordinator/task_results.h"
#include "server/coordinator/tasks.h"
#include "server/selection/fit_time_estimates.h"

namespace fedagg {

void FitPool::Replenish(uint64_t base, const std::function<bool(Connection&)>& may_train) {
  // If a whole round's updates are waiting, more work would only be staler when its turn comes.
  if (open_.size() >= *plan_.concurrency || holds_whole_round()) return;
  Random random = Random(plan_.seed).Fork("pool").Fork(base).Fork(++draws_);
  clients_.VisitFreeAtRandom(random, [&](Connection& connection) {
    if (!ended_names_.contains(connection.name) && may_train(connection)) Send(connection, base);
    return open_.size() < *plan_.concurrency;
  });
}

void FitPool::Send(Connection& connection, uint64_t base) {
  clients_.ChangeHistory(connection.name).stats.last_selected = base + 1;
  SendTask(step_, connection, TaskKind::kFit,
           TaskConfig(plan_, connection, TaskKind::kFit, base + 1));
  open_.emplace(connection.task->id,
                PoolFit{connection.name, connection.profile.hardware_class, base, step_.now()});
}

bool FitPool::OnAnswer(const Connection& connection, const OpenTask& task, const Answer& answer) {
  const auto fit = open_.find(task.id);
  if (fit == open_.end()) return false;
  fit->second.fetch = task.fetch;
  if (std::holds_alternative<NotImplemented>(answer)) {
    MarkAsEvaluator(step_, clients_, membership_.quorum(), connection.name);
  }
  Result<ClientResult> result =
      ValidateAnswer(TaskKind::kFit, answer, Seconds(step_.now() - task.assigned));
  // Such clients answer at once, so they would take every place.
  if (result.ok() && result->examples == 0) result = Fail("num_examples is 0");
  if (result.ok()) {
    if (const auto& response = std::get<TaskResponse>(answer); response.summary != nullptr) {
      fit->second.proposal = {response.summary, response.mismatch};
    }
    UpdateStats(clients_.ChangeHistory(connection.name).stats, result->seconds, result->examples,
                result->metrics);
    step_.Emit(effect::HoldUpdate{connection.name});
  }
  const TaskEnd end = result.ok() ? TaskEnd::kAccepted : EndOfUnusable(answer);
  End(task.id, end, std::move(result));
  return true;
}

void FitPool::OnLeft(const Connection& connection, const std::string& reason) {
  if (!connection.task || !open_.contains(connection.task->id)) return;
  End(connection.task->id, TaskEnd::kDisconnected, Error{"disconnected: " + reason});
}

void FitPool::EndOverdueFits() {
  while (NextDeadline() <= step_.now()) {
    End(open_.begin()->first, TaskEnd::kTimeout, Error{NoAnswerWithin(plan_.round_timeout)});
  }
}

TimePoint FitPool::NextDeadline() const {
  return open_.empty() ? TimePoint::max() : open_.begin()->second.assigned + plan_.round_timeout;
}

void FitPool::End(TaskId task, TaskEnd end, Result<ClientResult> result) {
  PoolFit& fit = ended_.emplace_back(std::move(open_.extract(task).mapped()));
  uint64_t& failures = clients_.ChangeHistory(fit.client).stats.failures;
  failures = result.ok() ? 0 : failures + 1;
  if (result.ok()) ++held_updates_;
  fit.end = end;
  fit.ended = step_.now();
  fit.result = std::move(result);
  ended_names_.insert(fit.client);
}

std::optional<PoolFit> FitPool::TakeEnded() {
  if (ended_.empty()) return std::nullopt;
  PoolFit fit = std::move(ended_.front());
  ended_.pop_front();
  ended_names_.erase(fit.client);
  if (fit.result.ok()) --held_updates_;
  // The client may have left, and been retired, while its fit waited.
  clients_.Restore(fit.client);
  return fit;
}

void FitPool::Abandon() {
  for (const auto& [task, fit] : std::exchange(open_, {})) clients_.Find(fit.client)->task.reset();
  while (const std::optional<PoolFit> fit = TakeEnded()) {
    if (fit->result.ok()) step_.Emit(effect::DropHeldUpdate{fit->client});
  }
}

}  // namespace fedagg

#include "server/coordinator/tasks.h"

#include <fmt/ranges.h>

#include <utility>

#include "core/text/units.h"
#include "server/coordinator/task_results.h"
#include "server/selection/fit_time_estimates.h"

namespace fedagg {
namespace {

constexpr size_t kMaxListedNames = 5;

void LogRemarks(StepContext& step, Connection& connection, const TaskResponse& response) {
  if (!response.warning.empty() && !std::exchange(connection.logged_warning, true)) {
    step.Warn("{}: {}", connection.name, response.warning);
  }
  if (!response.conversion.empty() && !std::exchange(connection.logged_conversion, true)) {
    step.Info("{} {}", connection.name, response.conversion);
  }
}

}  // namespace

void SendTask(StepContext& step, Connection& connection, TaskKind kind, ScalarMap config) {
  FEDAGG_CHECK(!connection.task);
  connection.task = {step.NewTaskId(), kind, step.now()};
  step.Emit(effect::Assign{connection.id, connection.task->id, kind, std::move(config)});
}

std::optional<OpenTask> CloseTask(StepContext& step, Connection& connection,
                                  const event::Replied& replied) {
  if (!connection.task || connection.task->id != replied.task) return std::nullopt;
  if (const auto* response = std::get_if<TaskResponse>(&replied.answer)) {
    LogRemarks(step, connection, *response);
  }
  connection.task->fetch = replied.fetch;
  return std::exchange(connection.task, std::nullopt);
}

void RecordLateAnswer(StepContext& step, const std::string& name, ClientRecord& history,
                      const OpenTask& task, const Answer& answer) {
  if (!task.outrun) {
    step.Warn("{} answered {} too late; the answer is not used", name, NameOf(task.kind));
  }
  ++history.late;
  if (task.kind != TaskKind::kFit) return;
  const auto result = ValidateAnswer(task.kind, answer, Seconds(step.now() - task.assigned));
  if (result.ok()) UpdateStats(history.stats, result->seconds, result->examples, result->metrics);

  // The round counted an outrun fit neither as a failure nor as a success, so count it now.
  if (task.outrun) history.stats.failures = result.ok() ? 0 : history.stats.failures + 1;
}

std::string NoAnswerWithin(Duration timeout) {
  return "no answer within " + FormatDuration(timeout);
}

std::string ListNames(const std::set<ConnectionId>& ids, const ClientRegistry& clients) {
  std::vector<std::string_view> names;
  for (auto id = ids.begin(); id != ids.end() && names.size() < kMaxListedNames; ++id) {
    names.emplace_back(clients.connections().at(*id).name);
  }
  const size_t more = ids.size() - names.size();
  return fmt::format("{}{}", fmt::join(names, ", "),
                     more == 0 ? "" : fmt::format(" and {} more", more));
}

std::string ListOpenTasks(const std::set<ConnectionId>& ids, const ClientRegistry& clients) {
  const TaskKind kind = clients.connections().at(*ids.begin()).task->kind;
  return fmt::format("{} from {}", NameOf(kind), ListNames(ids, clients));
}

}  // namespace fedagg

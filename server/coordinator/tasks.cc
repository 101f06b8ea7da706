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

ScalarMap TaskConfig(const RunPlan& plan, const Connection& connection, TaskKind kind,
                     uint64_t round) {
  // Flower's clients get a sync as an evaluation, and may read the same keys.
  ScalarMap config = kind == TaskKind::kFit
                         ? FitConfigFor(connection.profile, plan.selection, plan.fit_config)
                         : plan.evaluate_config;
  config[std::string(kRoundKey)] = static_cast<int64_t>(round);
  for (const std::string& key : plan.round_keys) config[key] = static_cast<int64_t>(round);
  return config;
}

void SendTask(StepContext& step, Connection& connection, TaskKind kind, ScalarMap config,
              std::shared_ptr<const secure::Request> secure) {
  FEDAGG_CHECK(!connection.task);
  connection.task = {step.NewTaskId(), kind, step.now()};
  step.Emit(effect::Assign{connection.id, connection.task->id, kind, std::move(config),
                           connection.name, connection.profile.hardware_class, std::move(secure)});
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

void WarnOfNonFiniteMetric(StepContext& step, uint64_t round, const std::string& name,
                           const ScalarMap& metrics) {
  for (const auto& [key, value] : metrics) {
    if (!std::holds_alternative<double>(value) || AsNumber(value)) continue;
    step.Warn("round {}: {} of {} is {}, and is left out of the mean", round, key, name,
              ToString(value));
    return;  // One line for each answer is enough.
  }
}

void MarkAsEvaluator(StepContext& step, ClientRegistry& clients, Quorum& quorum,
                     const std::string& name) {
  step.Info("{} has no fit, so it only evaluates, and is outside the quorum", name);
  clients.ChangeHistory(name).trains = false;
  quorum.OnEvaluatorFound(name);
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

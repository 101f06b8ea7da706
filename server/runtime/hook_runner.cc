#include "server/runtime/hook_runner.h"

#include <utility>

#include "server/coordinator/plan.h"
#include "server/transport/app_settings.h"

namespace fedagg {

template <typename Hook, typename... Arguments>
auto HookRunner::Call(const Hook& hook, Arguments&&... arguments) {
  using HookResult = Hook::result_type;
  if (!first_failure_.ok()) return HookResult(first_failure_.error());
  HookResult result = hook(std::forward<Arguments>(arguments)...);
  if (!result.ok() && result.error().code == ErrorCode::kHookFailed) {
    first_failure_ = result.error();
    events_.Post({event::Aborted{result.error().message}});
  }
  return result;
}

// Returns null if this kind of task has no hook.
const RunHooks::Configure* HookRunner::ConfigureFor(TaskKind kind) const {
  const auto& hook = kind == TaskKind::kFit ? hooks_.fit_config : hooks_.evaluate_config;
  return CarriesModel(kind) && hook ? &hook : nullptr;
}

bool HookRunner::RunsBefore(TaskKind kind) const {
  return ConfigureFor(kind) != nullptr || (kind == TaskKind::kFit && hooks_.on_round);
}

Status HookRunner::Configure(const NamedClient& client, Task& task) {
  const RunHooks::Configure* hook = ConfigureFor(task.kind);
  if (hook == nullptr) return first_failure_;
  const auto round = std::get<int64_t>(task.config.at(std::string(kRoundKey)));
  ScalarMap entries = FEDAGG_TRY(Call(*hook, static_cast<uint64_t>(round), client));
  if (auto lists = entries.extract(RunHooks::kListsKey)) {
    task.app[app_key::kLists] = std::move(lists.mapped());
  }
  task.config.merge(entries);
  return {};
}

void HookRunner::SendTask(NamedClient client, ConnectionId connection,
                          std::shared_ptr<ClientChannel> channel, Task task) {
  thread_.Post([this, client = std::move(client), connection, channel = std::move(channel),
                task = std::move(task)]() mutable {
    if (const Status configured = Configure(client, task); !configured.ok()) {
      return events_.Post({event::Replied{connection, task.id, configured.error()}});
    }
    channel->SendTask(std::move(task));
  });
}

void HookRunner::Select(effect::SelectCohort request) {
  thread_.Post([this, request = std::move(request)]() mutable {
    auto names = Call(hooks_.select, request.round, std::move(request.clients));
    if (names.ok()) events_.Post({event::CohortSelected{request.task, *std::move(names)}});
  });
}

void HookRunner::Evaluate(TaskId task, GlobalModel model, std::stop_token stop) {
  thread_.Post([this, task, model = std::move(model), stop = std::move(stop)] {
    Result<ScalarMap> metrics = Call(hooks_.evaluate, model, stop);
    ServerEvaluation evaluation;
    if (metrics.ok()) {
      evaluation.metrics = *std::move(metrics);
    } else {
      evaluation.failure = metrics.error().message;
    }
    events_.Post({event::ModelEvaluated{task, std::move(evaluation)}});
  });
}

void HookRunner::ReportRound(std::string record) {
  thread_.Post([this, record = std::move(record)]() mutable {
    (void)Call(hooks_.on_round, std::move(record));  // Call has reported any failure.
  });
}

}  // namespace fedagg

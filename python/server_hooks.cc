#include "python/server_hooks.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/set.h>
#include <nanobind/stl/shared_ptr.h>

#include "python/messages.h"
#include "python/own_rule.h"
#include "server/config/task_config.h"

namespace fedagg::python {
namespace {

// _hooks.py has the names of the history's values, in the same order.
nb::tuple DescribeClient(const NamedClient& client) {
  const ClientRecord& record = client.record;
  const ClientStats& stats = record.stats;
  return nb::make_tuple(
      client.name, ToPython(record.properties),
      nb::make_tuple(record.joins, record.selected, record.accepted, record.rejected, record.late,
                     stats.used, stats.last_used, stats.last_selected, stats.failures,
                     stats.seconds, stats.utility, record.hardware_class));
}

RunHooks::Configure ConfigureHook(CallQueue& queue, TaskKind kind, const RunPlan& plan) {
  return [&queue, kind, limits = std::make_shared<const RunPlan>(plan)](uint64_t round,
                                                                        const NamedClient& client) {
    return queue.Ask<ScalarMap>(
        kind == TaskKind::kFit ? "fit_config" : "evaluate_config",
        [round, client] { return nb::make_tuple(round, DescribeClient(client)); },
        [kind, limits](nb::handle answer) {
          ScalarMap config = FromPython(nb::cast<Values>(answer));
          ValueOf(CheckHookConfig(kind, config, *limits));
          return config;
        });
  };
}

Result<std::set<std::string>> Select(CallQueue& queue, uint64_t round,
                                     std::vector<NamedClient> clients) {
  return queue.Ask<std::set<std::string>>(
      "select",
      [round, clients = std::move(clients)] {
        nb::list list;
        for (const NamedClient& client : clients) list.append(DescribeClient(client));
        return nb::make_tuple(round, list);
      },
      [](nb::handle answer) { return nb::cast<std::set<std::string>>(answer); });
}

Result<ScalarMap> Evaluate(CallQueue& queue, const GlobalModel& model, const std::stop_token&) {
  return queue.Ask<ScalarMap>(
      "evaluate",
      [model] {
        Model copy = ValueOf<std::runtime_error>(model.values->Copy());
        return nb::make_tuple(model.version.round, ToPython(std::move(copy)));
      },
      [](nb::handle answer) { return FromPython(nb::cast<Values>(answer)); });
}

Status ReportRound(CallQueue& queue, std::string record) {
  return queue.Invoke(std::make_shared<Call>(
      "on_round", [record = std::move(record)] { return nb::make_tuple(record); }));
}

// The primitives run on the thread that aggregates, because a GPU reports its errors to that
// thread.
Status CallRule(CallQueue& queue, const std::shared_ptr<RuleUpdates>& updates) {
  const auto call = std::make_shared<Call>("rule", [updates] { return nb::make_tuple(updates); });
  updates->set_executor([weak = std::weak_ptr(call)](const std::function<Status()>& work) {
    const std::shared_ptr<Call> open = weak.lock();
    return open != nullptr ? open->RunOnCaller(work) : Fail("the round is over");
  });
  return queue.Invoke(call);
}

// The trial of the back ends has made-up updates, which the user's function must not see. So it
// times Multi-Krum, which uses the same primitives as most such functions.
Result<Costs> EstimateWithMultiKrum(Pipeline pipeline, const Schema& schema, size_t updates,
                                    Backend& cpu, Backend& gpu) {
  pipeline.rule = FEDAGG_TRY(Pipeline::Make({.rule = "multi-krum", .byzantine = 0})).rule;
  return MeasureCosts(pipeline, schema, std::max(updates, pipeline.MinUpdates()), cpu, gpu);
}

}  // namespace

void AddPythonHooks(const std::set<std::string>& keywords, CallQueue& queue, ServerConfig& config,
                    ServerHooks& server_hooks) {
  RunHooks& hooks = config.hooks;
  if (keywords.contains("fit-config")) {
    hooks.fit_config = ConfigureHook(queue, TaskKind::kFit, config.plan);
  }
  if (keywords.contains("evaluate-config")) {
    hooks.evaluate_config = ConfigureHook(queue, TaskKind::kEvaluate, config.plan);
  }
  if (keywords.contains("select")) hooks.select = std::bind_front(Select, std::ref(queue));
  if (keywords.contains("evaluate")) hooks.evaluate = std::bind_front(Evaluate, std::ref(queue));
  if (keywords.contains("on-round")) hooks.on_round = std::bind_front(ReportRound, std::ref(queue));
  if (keywords.contains("rule")) {
    config.pipeline.make_rule = OwnRuleFactory(std::bind_front(CallRule, std::ref(queue)), true);
    server_hooks.estimate_costs = EstimateWithMultiKrum;
  }
}

}  // namespace fedagg::python

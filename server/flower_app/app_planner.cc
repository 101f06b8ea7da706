#include "server/flower_app/app_planner.h"

#include <algorithm>

#include <fmt/ranges.h>

#include "core/log/log.h"
#include "core/text/text.h"
#include "server/config/settings.h"
#include "server/config/settle.h"
#include "server/transport/app_settings.h"

namespace fedagg {
namespace {

// Whether faulty clients could remove the app's defence against them, by giving another plan.
bool ClientsChooseDefence(const FlowerApp& app, const ServerConfig& config) {
  return app.sign_of_defence && !config.IsGiven("rule");
}

}  // namespace

// A run resumes only with the code and the configuration that began it. The plan of a host program
// has no configs, so the program `fedagg` must not resume such a run.
Result<std::unique_ptr<AppPlanner>> AppPlanner::Open(ServerConfig& config) {
  FlowerApp read = FEDAGG_TRY(FlowerApp::Read(config));
  std::unique_ptr<AppPlanner> planner(new AppPlanner(std::move(read)));
  const FlowerApp& app = planner->app_;
  config.fixed_settings["flower-app"] =
      fmt::format("{} (checksum {}{})", app.project.id, app.code_checksum,
                  config.flower.plan ? ", under run_app" : "");
  config.fixed_settings["run-config"] = ToCanonicalString(config.flower.run_config);
  if (config.flower.plan) {
    FEDAGG_TRY(planner->Apply(*config.flower.plan, config));
    planner->LogPlan(config);
  } else {
    config.plan.asks_for_plan = true;
    if (ClientsChooseDefence(app, config)) config.plan.faulty_voters = config.plan.min_clients / 2;
  }
  return planner;
}

Result<bool> AppPlanner::Resume(const Checkpoint& checkpoint, ServerConfig& config) {
  const std::optional<FlowerAppRecord>& stored = checkpoint.manifest.flower_app;
  if (!stored || checkpoint.model->schema().tensors().empty()) return false;
  app_.series_id = stored->series_id;
  if (!config.plan.asks_for_plan) return false;
  FEDAGG_TRY(Apply(stored->plan, config));
  LogPlan(config);
  return true;
}

void AppPlanner::SetBase(const ServerConfig& config, const Settings& settings) {
  base_config_ = config;
  base_settings_ = settings;
  UpdateTaskSettings(config);
}

Result<OfferedPlan> AppPlanner::ReadOffer(const ScalarMap& values) const {
  const auto entry = values.find("plan");
  const auto* text = entry != values.end() ? std::get_if<std::string>(&entry->second) : nullptr;
  if (text == nullptr) return Fail("its answer has no plan");
  const AppPlan plan = FEDAGG_TRY(AppPlan::Parse(*text));
  // Under a robust rule, a faulty client must not choose a number such as the learning rate.
  const bool is_robust =
      (base_config_.IsGiven("rule") ? base_config_.pipeline : plan.pipeline).rule != "fedavg";
  OfferedPlan offer{*text, plan.settings_json + (is_robust ? plan.numbers_json : ""),
                    plan.pipeline.byzantine.value_or(0)};
  if (!base_config_.IsGiven("min-clients")) {
    const size_t for_rule = is_robust ? 2 * std::max<size_t>(offer.tolerated, 1) + 1 : 0;
    offer.min_clients = std::max(
        {plan.min_nodes, plan.train.share.minimum, base_config_.plan.rule_minimum, for_rule});
  }
  return offer;
}

Result<PlannedRun> AppPlanner::Adopt(const std::string& text) {
  ServerConfig config = base_config_;
  FEDAGG_TRY(Apply(text, config));
  // This check comes second, so that a strategy which fedagg cannot follow gets its own message.
  if (ClientsChooseDefence(app_, config) && !config.IsGiven("min-clients")) {
    return Fail(
        "{}, so the first clients to join must not choose the app's strategy: give --min-clients "
        "with the number of your sites, or give --rule",
        *app_.sign_of_defence);
  }
  LogPlan(config);
  Pipeline pipeline = FEDAGG_TRY(SettleConfig(config).In("with the app's plan"));
  UpdateTaskSettings(config);
  const Settings fixed = SettingsOf(config, nullptr);
  Settings all = DescribeRun(config, fixed);
  all.merge(base_settings_);
  return PlannedRun{config.plan, std::move(pipeline), fixed, std::move(all), record()};
}

void AppPlanner::AddToTask(Task& task) const {
  task.app.insert(task_settings_.begin(), task_settings_.end());
  if (!CarriesModel(task.kind)) return;
  const auto round = std::get<int64_t>(task.config.at(std::string(kRoundKey)));
  const AppPlan::Config& config =
      (task.kind == TaskKind::kFit ? plan_.train : plan_.evaluate).ConfigOf(round);
  task.config.insert(config.scalars.begin(), config.scalars.end());
  if (!config.lists.empty()) task.app[app_key::kLists] = config.lists;
}

Status AppPlanner::Apply(const std::string& text, ServerConfig& config) {
  plan_ = FEDAGG_TRY(AppPlan::Parse(text));
  plan_text_ = text;
  return plan_.ApplyTo(config);
}

void AppPlanner::LogPlan(const ServerConfig& config) const {
  if (plan_.no_plan) return LogWarning("the app's ServerApp is not used: {}", *plan_.no_plan);
  if (plan_.refusal) {
    LogWarning("--rule replaces the app's {}, although {}", plan_.strategy, *plan_.refusal);
  }
  LogInfo("the app's {} runs as {}, for {}, from {}", plan_.strategy,
          Pipeline::Make(config.pipeline)->DescribeWithOptimizer(),
          Pluralize(config.plan.rounds, "round"), Pluralize(config.plan.min_clients, "client"));
  for (const std::string& warning : plan_.warnings) Log(LogLevel::kWarning, warning);
  if (plan_.unused_functions.empty()) return;
  LogWarning(
      "the app's {} will not run, because the server has no Python; see fedagg.flower.run_app",
      fmt::join(plan_.unused_functions, " and "));
}

void AppPlanner::UpdateTaskSettings(const ServerConfig& config) {
  task_settings_ = {{app_key::kId, fmt::format("{} {}", app_.project.id, app_.project.version)},
                    {app_key::kRunId, static_cast<int64_t>(app_.RunId(app_.fab))},
                    {app_key::kSeriesId, static_cast<int64_t>(app_.series_id)},
                    {app_key::kServerApp, app_.project.serverapp},
                    {app_key::kClientApp, app_.project.clientapp},
                    {app_key::kSources, app_.source_checksums},
                    {app_key::kLegacy, plan_.is_legacy},
                    {app_key::kArraysKey, plan_.arrays_key},
                    {app_key::kConfigKey, plan_.config_key},
                    {app_key::kWeightKey, plan_.weight_key}};
  if (config.IsGiven("rounds")) {
    task_settings_[app_key::kRounds] = static_cast<int64_t>(config.plan.rounds);
  }
  for (const auto& [key, value] : app_.run_config) {
    task_settings_[app_key::kRunConfigPrefix + key] = value;
  }
}

}  // namespace fedagg

#include "server/flower_app/app_plan.h"

#include <algorithm>
#include <cmath>

#include "core/json/json.h"
#include "proto/limits.h"
#include "server/config/task_config.h"

namespace fedagg {
namespace {

using json::Parsed;

constexpr uint64_t kMaxPlanCount = 1'000'000'000;
constexpr size_t kMaxPlanNameBytes = 256;
constexpr size_t kMaxPlanRemarks = 16;

// The functions that read JSON throw, and json::Read turns that into an error.

uint64_t PlanCount(const Parsed& json) {
  const uint64_t count = json::CountOf(json);
  if (count > kMaxPlanCount) throw std::invalid_argument("a count is too large");
  return count;
}

std::string PlanText(const Parsed& json) {
  return Truncate(json.get_ref<const std::string&>(), kMaxPlanNameBytes);
}

std::vector<std::string> PlanTexts(const Parsed& json) {
  if (json.size() > kMaxPlanRemarks) throw std::invalid_argument("a list is too long");
  std::vector<std::string> texts;
  for (const Parsed& entry : json) texts.push_back(PlanText(entry));
  return texts;
}

// JSON has no infinity, no NaN and no bytes. A plan has these forms for them:
// {"float": "inf"} and {"bytes": [1, 2]}.
Scalar PlanScalar(const Parsed& json) {
  if (json.is_boolean()) return json.get<bool>();
  if (json.is_number_unsigned() && json.get<uint64_t>() > INT64_MAX) return json.get<uint64_t>();
  if (json.is_number_integer()) return json.get<int64_t>();
  if (json.is_number()) return json.get<double>();
  if (json.is_string()) return json.get<std::string>();
  if (json.contains("bytes")) {
    Blob blob;
    for (const Parsed& byte : json.at("bytes")) blob.bytes += static_cast<char>(PlanCount(byte));
    return blob;
  }
  return ParseNumber<double>(json.at("float").get<std::string>()).value_or(NAN);
}

AppPlan::Config PlanConfig(const Parsed& json) {
  AppPlan::Config config;
  Parsed lists;
  for (const auto& [key, value] : json.get_ref<const Parsed::object_t&>()) {
    if (value.is_array()) {
      lists[key] = value;
    } else {
      config.scalars[key] = PlanScalar(value);
    }
  }
  if (!lists.empty()) config.lists = lists.dump();
  return config;
}

AppPlan::Tasks PlanTasks(const Parsed& json) {
  const auto fraction = json.at("fraction").get<double>();
  AppPlan::Tasks tasks{{std::clamp(fraction, 0.0, 1.0), PlanCount(json.at("minimum"))}, {}};
  for (const Parsed& config : json.at("configs")) tasks.configs.push_back(PlanConfig(config));
  if (tasks.configs.empty()) throw std::invalid_argument("there is no config");
  return tasks;
}

void KeepForComparing(Parsed json, AppPlan& plan) {
  for (const char* kind : {"train", "evaluate"}) {
    Parsed configs = std::exchange(json.at(kind).at("configs"), nullptr);
    for (Parsed& config : configs) {
      for (Parsed& value : config) {
        if (value.is_string()) value = "";
      }
    }
    plan.numbers_json += configs.dump();
  }
  plan.settings_json = json.dump();
}

AppPlan ReadPlan(const Parsed& json) {
  AppPlan plan;
  plan.is_legacy = json.at("legacy").get<bool>();
  if (json.contains("no_plan")) {
    plan.no_plan = PlanText(json.at("no_plan"));
    plan.settings_json = json.dump();
    return plan;
  }
  if (!json.at("refusal").is_null()) plan.refusal = PlanText(json.at("refusal"));
  plan.strategy = PlanText(json.at("strategy"));
  plan.pipeline.rule = PlanText(json.at("rule"));
  if (!json.at("byzantine").is_null()) plan.pipeline.byzantine = PlanCount(json.at("byzantine"));
  plan.pipeline.pre = PlanTexts(json.at("pre"));
  plan.pipeline.options = PlanConfig(json.at("rule_option")).scalars;
  plan.pipeline.optimizer = PlanText(json.at("optimizer"));
  plan.pipeline.optimizer_options = PlanConfig(json.at("optimizer_option")).scalars;
  plan.rounds = PlanCount(json.at("rounds"));
  if (const Parsed& timeout = json.at("timeout"); !timeout.is_null()) {
    const std::chrono::duration<double> seconds(std::clamp(timeout.get<double>(), 1e-3, 1e8));
    plan.timeout = std::chrono::round<Duration>(seconds);
  }
  plan.min_nodes = PlanCount(json.at("min_nodes"));
  plan.train = PlanTasks(json.at("train"));
  plan.evaluate = PlanTasks(json.at("evaluate"));
  plan.arrays_key = PlanText(json.at("arrays_key"));
  plan.config_key = PlanText(json.at("config_key"));
  plan.weight_key = PlanText(json.at("weight_key"));
  plan.warnings = PlanTexts(json.at("warnings"));
  plan.unused_functions = PlanTexts(json.at("unused"));
  KeepForComparing(json, plan);
  return plan;
}

Status CheckReplaced(const AppPlan& plan, const ServerConfig& config) {
  if (plan.no_plan && !(config.IsGiven("rule") && config.IsGiven("initial-model"))) {
    return Fail(
        "the app's ServerApp has no plan that fedagg can follow: {}. To train its ClientApp "
        "without the ServerApp, give --rule, --initial-model and --rounds, and any --fit-config",
        *plan.no_plan);
  }
  if (plan.refusal && !config.IsGiven("rule")) {
    return Fail(
        "fedagg cannot follow the app's strategy {}: {}. To replace the strategy, give --rule; "
        "fedagg.flower.run_app also takes a rule and a fit_config in Python. To keep the strategy, "
        "stay on Flower's server",
        plan.strategy, *plan.refusal);
  }
  if (plan.train.share.fraction == 0) {
    return Fail("the app's strategy trains on no client, and every round of fedagg trains");
  }
  if (plan.rounds == 0 && !config.IsGiven("rounds")) return Fail("the app asks for no rounds");
  return {};
}

// The options of a strategy belong to its rule and its optimiser, so a flag replaces them too.
void ApplyPipeline(const PipelineSpec& app, ServerConfig& config) {
  PipelineSpec& own = config.pipeline;
  if (!config.IsGiven("rule")) {
    own.rule = app.rule;
    if (!own.byzantine) own.byzantine = app.byzantine;
    if (!config.IsGiven("pre")) own.pre = app.pre;
    own.options.insert(app.options.begin(), app.options.end());
  }
  if (!config.IsGiven("optimizer")) {
    own.optimizer = app.optimizer;
    own.optimizer_options.insert(app.optimizer_options.begin(), app.optimizer_options.end());
  }
}

Status ApplyClientCounts(const AppPlan& app, ServerConfig& config) {
  RunPlan& plan = config.plan;
  const Pipeline pipeline =
      FEDAGG_TRY(Pipeline::Make(config.pipeline).In("the app's " + app.strategy));
  const size_t cohort =
      std::max({app.train.share.minimum, pipeline.MinUpdates(), plan.quorum.value_or(1)});
  if (app.train.share.fraction < 1) plan.cohort_share = {app.train.share.fraction, cohort};
  const bool evaluates = app.evaluate.share.fraction > 0;
  if (!config.IsGiven("min-clients")) {
    plan.min_clients =
        std::max({app.min_nodes, cohort, evaluates ? app.evaluate.share.minimum : 0});
  }
  if (!evaluates && !config.IsGiven("evaluate-every")) plan.evaluate_every = 0;
  if (evaluates && !config.IsGiven("evaluate-on")) {
    plan.evaluate_on_all = true;
    if (app.evaluate.share.fraction < 1) {
      plan.evaluation_share = {app.evaluate.share.fraction,
                               std::max<size_t>(app.evaluate.share.minimum, 1)};
    }
  }
  return {};
}

Status CheckConfigs(const AppPlan::Tasks& tasks, TaskKind kind, const RunPlan& plan) {
  if (tasks.configs.size() > 1 && tasks.configs.size() < plan.rounds) {
    return Fail("the app's config changes by round, and its plan has only {} of the {} rounds",
                tasks.configs.size(), plan.rounds);
  }
  for (const AppPlan::Config& config : tasks.configs) {
    ScalarMap all = kind == TaskKind::kFit ? plan.fit_config : plan.evaluate_config;
    all.insert(config.scalars.begin(), config.scalars.end());
    FEDAGG_TRY(CheckHookConfig(kind, std::move(all), plan).In("the app's config"));
  }
  return {};
}

}  // namespace

const AppPlan::Config& AppPlan::Tasks::ConfigOf(uint64_t round) const {
  return configs[std::clamp<uint64_t>(round, 1, configs.size()) - 1];
}

Result<AppPlan> AppPlan::Parse(std::string_view text) {
  if (text.size() > kMaxEnvelopeBytes) return Fail("the plan is over the limit of 1 MiB");
  return json::Read(text, [](const Parsed& json) -> Result<AppPlan> { return ReadPlan(json); })
      .In("the plan is damaged");
}

Status AppPlan::ApplyTo(ServerConfig& config) const {
  FEDAGG_TRY(CheckReplaced(*this, config));
  RunPlan& plan = config.plan;
  plan.asks_for_plan = false;
  if (no_plan) return {};
  ApplyPipeline(pipeline, config);
  FEDAGG_TRY(ApplyClientCounts(*this, config));
  if (!config.IsGiven("rounds")) plan.rounds = *rounds;
  if (timeout && !config.IsGiven("round-timeout")) plan.round_timeout = *timeout;
  FEDAGG_TRY(CheckConfigs(train, TaskKind::kFit, plan));
  return CheckConfigs(evaluate, TaskKind::kEvaluate, plan);
}

}  // namespace fedagg

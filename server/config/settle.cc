#include "server/config/settle.h"

#include "core/log/log.h"
#include "server/config/combinations.h"
#include "server/config/privacy_setup.h"
#include "server/config/validate.h"

namespace fedagg {
namespace {

void CompletePlan(ServerConfig& config, const Pipeline& pipeline) {
  RunPlan& plan = config.plan;
  plan.rule = pipeline.Describe();
  plan.rule_minimum = pipeline.MinUpdates();
  plan.tolerated = pipeline.tolerated;
  plan.weight_cap = pipeline.privacy ? std::nullopt : pipeline.rule.mean_weight_cap;
  if (config.hooks.evaluate) plan.evaluator = Evaluator::kHook;
  if (config.evaluate_command) plan.evaluator = Evaluator::kCommand;
}

}  // namespace

bool IsRepeatable(const ServerConfig& config) {
  return config.plan.deterministic || config.is_simulation;
}

bool NeedsCpu(const ServerConfig& config) {
  return IsRepeatable(config) && config.backend.choice == BackendChoice::kAuto;
}

Result<Pipeline> SettleConfig(ServerConfig& config) {
  FEDAGG_TRY(CheckDevices(config.backend));
  config.plan.selection.by_hook = config.hooks.select != nullptr;
  if (config.flower.supernodes && !config.IsGiven("properties-timeout")) {
    config.plan.properties_timeout = kSuperNodePropertiesTimeout;
  }
  if (IsRepeatable(config)) config.seed = config.seed.value_or(0);
  if (NeedsCpu(config)) {
    config.backend.choice = BackendChoice::kCpu;
    config.backend.devices.clear();
  }
  config.pipeline.seed = config.seed;
  config.pipeline.needs_exact_buffers = config.plan.concurrency ||
                                        !config.compression.Codecs().empty() ||
                                        !config.compression.frozen.empty();
  config.security.FillFromCertsFolder();
  FEDAGG_TRY(CheckCombinations(config));
  FEDAGG_TRY(SettlePrivacy(config));
  Pipeline pipeline = FEDAGG_TRY(Pipeline::Make(config.pipeline));
  for (const std::string& warning : pipeline.warnings) Log(LogLevel::kWarning, warning);
  FEDAGG_TRY(CheckRuleUnderPrivacy(config.plan, pipeline));
  FEDAGG_TRY(CheckPlan(config, pipeline));
  CompletePlan(config, pipeline);
  FEDAGG_TRY(SettleSecureAggregation(config, pipeline));
  return pipeline;
}

}  // namespace fedagg

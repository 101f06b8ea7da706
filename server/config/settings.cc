#include "server/config/settings.h"

#include <fmt/ranges.h>

#include "core/tensor/digest.h"
#include "core/text/units.h"
#include "server/config/recorded_flags.h"

namespace fedagg {

std::string ToCanonicalString(const ScalarMap& pairs) {
  std::vector<std::string> words;
  for (const auto& [key, value] : pairs) {
    const auto number = AsNumber(value);
    words.push_back(fmt::format("{}={}", key, number ? fmt::to_string(*number) : ToString(value)));
  }
  return fmt::to_string(fmt::join(words, " "));
}

namespace {

using fedagg::ToCanonicalString;

std::string ToCanonicalString(const std::vector<std::string>& list) {
  return fmt::to_string(fmt::join(list, ","));
}

template <typename T>
std::string ToCanonicalString(const std::optional<T>& number) {
  return number ? fmt::to_string(*number) : "";
}

template <typename T>
std::string UnlessDefault(T number, T by_default) {
  return number == by_default ? "" : fmt::to_string(number);
}

Settings WithoutEmpty(Settings settings) {
  std::erase_if(settings, [](const auto& entry) { return entry.second.empty(); });
  return settings;
}

// The settings that decide which clients take part, and what they are sent.
Settings SettingsOfCohorts(const RunPlan& plan, const CompressionPlan& compression) {
  const SelectionPlan& selection = plan.selection;
  std::vector<std::string> classes;
  classes.reserve(selection.classes.size());
  for (const auto& [name, members] : selection.classes) {
    classes.push_back(name + '=' + members.text());
  }
  ScalarMap codecs;
  for (const auto& [name, codec] : compression.by_class) codecs[name] = std::string(NameOf(codec));
  const Codec codec = compression.codec;
  const Policy policy = selection.policy();
  const auto& rank = selection.rank_by;
  return {{"select", std::string(policy == Policy::kRandom ? "" : NameOf(policy))},
          {"require", selection.require ? selection.require->text() : ""},
          {"rank-by", rank ? (rank->smallest_first ? "-" : "") + rank->key : ""},
          {"fair-share", UnlessDefault(selection.fair_share, 0.0)},
          {"class", ToCanonicalString(classes)},
          {"class-config", ToCanonicalString(selection.class_config)},
          {"compress", std::string(codec == Codec::kNone ? "" : NameOf(codec))},
          {"class-compress", ToCanonicalString(codecs)},
          {"min-clients", fmt::to_string(plan.min_clients)},
          {"clients-per-round", ToCanonicalString(plan.clients_per_round)},
          {"fit-config", ToCanonicalString(plan.fit_config)},
          {"evaluate-config", ToCanonicalString(plan.evaluate_config)},
          {"evaluate-on", plan.evaluate_on_all ? "all" : ""},
          {"round-key", ToCanonicalString(plan.round_keys)}};
}

}  // namespace

Settings SettingsOf(const ServerConfig& config, const Model* initial_model) {
  const PipelineSpec& pipeline = config.pipeline;
  const RunPlan& plan = config.plan;
  const PrivacySettings& privacy = config.privacy;
  Settings settings = {
      {"rule", pipeline.rule},
      {"byzantine", ToCanonicalString(pipeline.byzantine)},
      {"pre", ToCanonicalString(pipeline.pre)},
      {"rule-option", ToCanonicalString(pipeline.options)},
      {"optimizer", pipeline.optimizer},
      {"optimizer-option", ToCanonicalString(pipeline.optimizer_options)},
      {"buffers", pipeline.buffers ? ToCanonicalString(*pipeline.buffers) : ""},
      {"frozen", ToCanonicalString(config.compression.frozen)},
      {"dp-clip", privacy.is_adaptive ? "adaptive" : ToCanonicalString(privacy.clip)},
      {"dp-noise", ToCanonicalString(privacy.noise_multiplier)},
      {kBudgetSetting, ToCanonicalString(privacy.epsilon)},
      {"dp-delta", plan.privacy ? fmt::to_string(plan.privacy->delta) : ""},
      {"dp-sample-rate", ToCanonicalString(privacy.sample_rate)},
      {"secure-aggregation", config.IsSecure() ? "true" : ""},
      {"secure-bucket", ToCanonicalString(config.secure_bucket)},
      {plan.monitored.maximize ? "maximize" : "minimize", plan.monitored.figure},
      {kSeedSetting, ToCanonicalString(config.seed)}};
  // A ServerApp makes another random model at each start, so its model cannot identify a run.
  if (initial_model != nullptr && (config.initial_model || !config.flower.plan)) {
    settings[kInitialModelSetting] = fmt::format("(checksum {:016x})", Digest(*initial_model));
  }
  if (plan.deterministic) {  // Also record every other setting that the model's bytes depend on.
    settings.merge(SettingsOfCohorts(plan, config.compression));
    const auto& budget = config.memory_budget;
    settings.merge(
        Settings{{"deterministic", "true"},
                 {"backend", config.backend.choice == BackendChoice::kCuda ? "cuda" : "cpu"},
                 {"devices", fmt::to_string(fmt::join(config.backend.devices, ","))},
                 {"memory-budget", budget && !budget->limit ? fmt::to_string(budget->total) : ""}});
  }
  settings.insert(config.fixed_settings.begin(), config.fixed_settings.end());
  return WithoutEmpty(std::move(settings));
}

Settings DescribeRun(const ServerConfig& config, Settings of_checkpoint) {
  const RunPlan& plan = config.plan;
  const RunPlan defaults;
  of_checkpoint[kBudgetSetting] = ToCanonicalString(config.privacy.epsilon);
  of_checkpoint.insert(config.other_settings.begin(), config.other_settings.end());
  of_checkpoint.merge(SettingsOfCohorts(plan, config.compression));
  of_checkpoint.merge(Settings{
      {"rounds", fmt::to_string(plan.rounds)},
      {"concurrency", ToCanonicalString(plan.concurrency)},
      {"max-staleness", ToCanonicalString(plan.max_staleness)},
      {"quorum", ToCanonicalString(plan.quorum)},
      {"over-select", UnlessDefault(plan.selection.over_select, defaults.selection.over_select)},
      {"evaluate-every", UnlessDefault(plan.evaluate_every, defaults.evaluate_every)},
      {"patience", ToCanonicalString(plan.monitored.patience)},
      {"min-delta", UnlessDefault(plan.monitored.min_delta, defaults.monitored.min_delta)},
      {"round-timeout",
       plan.round_timeout == defaults.round_timeout ? "" : FormatDuration(plan.round_timeout)}});
  return WithoutSecrets(WithoutEmpty(std::move(of_checkpoint)));
}

}  // namespace fedagg

#include "cli/run_settings.h"

#include <fmt/ranges.h>

#include "core/tensor/digest.h"

namespace fedagg::cli {
namespace {

constexpr const char* kSeed = "seed";
constexpr const char* kInitialModel = "initial-model";
constexpr const char* kMaximize = "maximize";
constexpr const char* kMinimize = "minimize";

// Numbers are in their shortest exact form, so 1 and 1.0 are alike.
std::string Spell(const ScalarMap& pairs) {
  std::vector<std::string> words;
  for (const auto& [key, value] : pairs) {
    const auto number = AsNumber(value);
    words.push_back(fmt::format("{}={}", key, number ? fmt::to_string(*number) : ToString(value)));
  }
  return fmt::to_string(fmt::join(words, " "));
}

std::string Spell(const std::vector<std::string>& list) {
  return fmt::to_string(fmt::join(list, ","));
}

template <typename T>
std::string Spell(const std::optional<T>& number) {
  return number ? fmt::to_string(*number) : "";
}

Settings SettingsOf(const SelectionPlan& plan) {
  std::vector<std::string> classes;
  classes.reserve(plan.classes.size());
  for (const auto& [name, members] : plan.classes) classes.push_back(name + '=' + members.text());
  const auto& rank = plan.rank_by;
  return {{"select", std::string(plan.policy() == Policy::kRandom ? "" : NameOf(plan.policy()))},
          {"require", plan.require ? plan.require->text() : ""},
          {"rank-by", rank ? (rank->least_first ? "-" : "") + rank->key : ""},
          {"fair-share", plan.fair_share > 0 ? fmt::to_string(plan.fair_share) : ""},
          {"class", Spell(classes)},
          {"class-config", Spell(plan.class_config)}};
}

std::string AsFlag(const Settings& settings, const std::string& flag) {
  const auto entry = settings.find(flag);
  if (entry == settings.end()) return "no --" + flag;
  return entry->second == "true" ? "--" + flag : fmt::format("--{} {}", flag, entry->second);
}

}  // namespace

Settings SettingsOf(const ServerOptions& options, const Model* initial_model) {
  const MethodSpec& method = options.method;
  const RunPlan& plan = options.plan;
  Settings settings = {{"rule", method.rule},
                       {"byzantine", Spell(method.byzantine)},
                       {"pre", Spell(method.pre)},
                       {"rule-option", Spell(method.options)},
                       {"optimizer", method.optimizer},
                       {"optimizer-option", Spell(method.optimizer_options)},
                       {"buffers", method.buffers ? Spell(*method.buffers) : ""},
                       {plan.goal.maximize ? kMaximize : kMinimize, plan.goal.figure},
                       {kSeed, Spell(options.seed)}};
  if (initial_model != nullptr) {
    settings[kInitialModel] = fmt::format("(checksum {:016x})", Digest(*initial_model));
  }
  if (plan.deterministic) {  // All else that the model's bytes depend on.
    settings.merge(SettingsOf(plan.selection));
    const auto& budget = options.listen.limits.budget;
    settings.merge(
        Settings{{"deterministic", "true"},
                 {"backend", options.backend.choice == BackendChoice::kCuda ? "cuda" : "cpu"},
                 {"devices", fmt::to_string(fmt::join(options.backend.devices, ","))},
                 {"min-clients", fmt::to_string(plan.min_clients)},
                 {"clients-per-round", Spell(plan.clients_per_round)},
                 {"fit-config", Spell(plan.fit_config)},
                 {"evaluate-config", Spell(plan.evaluate_config)},
                 {"evaluate-on", plan.evaluate_on_all ? "all" : ""},
                 {"round-key", Spell(plan.round_keys)},
                 {"memory-budget", budget && !budget->limit ? fmt::to_string(budget->total) : ""}});
  }
  std::erase_if(settings, [](const auto& entry) { return entry.second.empty(); });
  return settings;
}

void CopyGoal(const Settings& from, Settings& to) {
  for (const char* flag : {kMaximize, kMinimize}) {
    to.erase(flag);
    if (const auto entry = from.find(flag); entry != from.end()) to.insert(*entry);
  }
}

Status CheckSameSettings(const Settings& stored, const Settings& given) {
  std::vector<std::string> flags = {"rule", "optimizer", "deterministic"};  // Others follow these.
  for (const Settings* settings : {&given, &stored}) {
    for (const auto& [flag, value] : *settings) flags.push_back(flag);
  }
  for (const std::string& flag : flags) {
    if ((flag == kSeed || flag == kInitialModel) && !given.contains(flag)) continue;
    if (AsFlag(stored, flag) == AsFlag(given, flag)) continue;
    return Fail(
        "its checkpoint was made with {}, so it cannot be resumed with {}; for a new run from "
        "its model, give --initial-model and another --out",
        AsFlag(stored, flag), AsFlag(given, flag));
  }
  return {};
}

}  // namespace fedagg::cli

#include "server/config/resume.h"

#include <random>

#include <fmt/ranges.h>

#include "core/log/log.h"
#include "core/tensor/digest.h"

namespace fedagg {
namespace {

constexpr const char* kSeed = "seed";
constexpr const char* kInitialModel = "initial-model";
constexpr const char* kMaximize = "maximize";
constexpr const char* kMinimize = "minimize";

// Numbers are written in their shortest exact form, so 1 and 1.0 give the same text.
std::string ToCanonicalString(const ScalarMap& pairs) {
  std::vector<std::string> words;
  for (const auto& [key, value] : pairs) {
    const auto number = AsNumber(value);
    words.push_back(fmt::format("{}={}", key, number ? fmt::to_string(*number) : ToString(value)));
  }
  return fmt::to_string(fmt::join(words, " "));
}

std::string ToCanonicalString(const std::vector<std::string>& list) {
  return fmt::to_string(fmt::join(list, ","));
}

template <typename T>
std::string ToCanonicalString(const std::optional<T>& number) {
  return number ? fmt::to_string(*number) : "";
}

Settings SettingsOf(const SelectionPlan& plan) {
  std::vector<std::string> classes;
  classes.reserve(plan.classes.size());
  for (const auto& [name, members] : plan.classes) classes.push_back(name + '=' + members.text());
  const auto& rank = plan.rank_by;
  return {{"select", std::string(plan.policy() == Policy::kRandom ? "" : NameOf(plan.policy()))},
          {"require", plan.require ? plan.require->text() : ""},
          {"rank-by", rank ? (rank->smallest_first ? "-" : "") + rank->key : ""},
          {"fair-share", plan.fair_share > 0 ? fmt::to_string(plan.fair_share) : ""},
          {"class", ToCanonicalString(classes)},
          {"class-config", ToCanonicalString(plan.class_config)}};
}

std::string AsFlag(const Settings& settings, const std::string& flag) {
  const auto entry = settings.find(flag);
  if (entry == settings.end()) return "no --" + flag;
  return entry->second == "true" ? "--" + flag : fmt::format("--{} {}", flag, entry->second);
}

void CopyMonitoredMetric(const Settings& from, Settings& to) {
  for (const char* flag : {kMaximize, kMinimize}) {
    to.erase(flag);
    if (const auto entry = from.find(flag); entry != from.end()) to.insert(*entry);
  }
}

// A run that started without --buffers may be given the flag on a later start. The flag must name
// the buffers that the checkpoint lists. A checkpoint of version 0.1.0 lists none, and takes any.
bool MayNameBuffersNow(const Checkpoint& checkpoint, const BufferList& list) {
  const Manifest& manifest = checkpoint.manifest;
  if (manifest.settings.contains("buffers")) return false;
  const auto given = FindBuffers(list, checkpoint.model->schema());
  return !manifest.buffers || (given.ok() && PositionsOf(*given) == *manifest.buffers);
}

}  // namespace

Settings SettingsOf(const ServerConfig& config, const Model* initial_model) {
  const PipelineSpec& pipeline = config.pipeline;
  const RunPlan& plan = config.plan;
  Settings settings = {{"rule", pipeline.rule},
                       {"byzantine", ToCanonicalString(pipeline.byzantine)},
                       {"pre", ToCanonicalString(pipeline.pre)},
                       {"rule-option", ToCanonicalString(pipeline.options)},
                       {"optimizer", pipeline.optimizer},
                       {"optimizer-option", ToCanonicalString(pipeline.optimizer_options)},
                       {"buffers", pipeline.buffers ? ToCanonicalString(*pipeline.buffers) : ""},
                       {plan.monitored.maximize ? kMaximize : kMinimize, plan.monitored.figure},
                       {kSeed, ToCanonicalString(config.seed)}};
  if (initial_model != nullptr) {
    settings[kInitialModel] = fmt::format("(checksum {:016x})", Digest(*initial_model));
  }
  if (plan.deterministic) {  // Also record every other setting that the model's bytes depend on.
    settings.merge(SettingsOf(plan.selection));
    const auto& budget = config.memory_budget;
    settings.merge(
        Settings{{"deterministic", "true"},
                 {"backend", config.backend.choice == BackendChoice::kCuda ? "cuda" : "cpu"},
                 {"devices", fmt::to_string(fmt::join(config.backend.devices, ","))},
                 {"min-clients", fmt::to_string(plan.min_clients)},
                 {"clients-per-round", ToCanonicalString(plan.clients_per_round)},
                 {"fit-config", ToCanonicalString(plan.fit_config)},
                 {"evaluate-config", ToCanonicalString(plan.evaluate_config)},
                 {"evaluate-on", plan.evaluate_on_all ? "all" : ""},
                 {"round-key", ToCanonicalString(plan.round_keys)},
                 {"memory-budget", budget && !budget->limit ? fmt::to_string(budget->total) : ""}});
  }
  std::erase_if(settings, [](const auto& entry) { return entry.second.empty(); });
  return settings;
}

Status CheckSameSettings(const Settings& stored, const Settings& given) {
  // These are compared first, because other settings depend on them.
  std::vector<std::string> flags = {"rule", "optimizer", "deterministic"};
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

Result<uint64_t> BeginOrResume(const ServerConfig& config, const InitialModel& initial,
                               RunFolder& folder, std::optional<Checkpoint>& checkpoint) {
  Settings settings = SettingsOf(config, initial.model.get());
  // A run that never got a model has nothing to resume. Its records are set aside.
  if (checkpoint && checkpoint->model->schema().tensors().empty()) {
    FEDAGG_TRY(folder.Resume({}, {}));
    checkpoint.reset();
  }
  if (!checkpoint) {
    const uint64_t seed = config.seed.value_or(std::random_device()());
    settings[kSeed] = fmt::to_string(seed);
    FEDAGG_TRY(initial.CopyCompanionsTo(folder.path()));
    folder.Begin(std::move(settings), seed, initial.model_file);
    return seed;
  }
  if (MayNameBuffersNow(*checkpoint, config.pipeline.buffers)) settings.erase("buffers");
  Manifest& manifest = checkpoint->manifest;
  // Until there is a best model, the user may correct the name of the metric that chooses it.
  if (!manifest.run_state.early_stopping.best) CopyMonitoredMetric(settings, manifest.settings);
  FEDAGG_TRY(CheckSameSettings(manifest.settings, settings).In(folder.path().string()));
  LogInfo("resuming {} after round {}", folder.path().string(), manifest.run_state.round);
  FEDAGG_TRY(folder.Resume(manifest, {.seed = manifest.seed}));
  if (folder.IsFinished()) manifest.run_state.connected = 0;  // The clients were told to leave.
  return manifest.seed;
}

}  // namespace fedagg

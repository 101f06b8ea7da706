#include "server/config/resume.h"

#include <random>

#include "core/log/log.h"
#include "server/config/settings.h"

namespace fedagg {
namespace {

std::string AsFlag(const Settings& settings, const std::string& flag) {
  const auto entry = settings.find(flag);
  if (entry == settings.end()) return "no --" + flag;
  return entry->second == "true" ? "--" + flag : fmt::format("--{} {}", flag, entry->second);
}

void CopyMonitoredMetric(const Settings& from, Settings& to) {
  for (const char* flag : {"maximize", "minimize"}) {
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

Status CheckSameSettings(const Settings& stored, const Settings& given) {
  // These are compared first, because other settings depend on them.
  std::vector<std::string> flags = {"rule", "optimizer", "deterministic", "dp-clip"};
  for (const Settings* settings : {&given, &stored}) {
    for (const auto& [flag, value] : *settings) flags.push_back(flag);
  }
  for (const std::string& flag : flags) {
    if ((flag == kSeedSetting || flag == kInitialModelSetting) && !given.contains(flag)) continue;
    // The budget may change, because the ledger still counts all that was spent.
    if (flag == kBudgetSetting && given.contains(flag)) continue;
    if (AsFlag(stored, flag) == AsFlag(given, flag)) continue;
    return Fail(
        "its checkpoint was made with {}, so it cannot be resumed with {}; for a new run from "
        "its model, give --initial-model and another --out{}",
        AsFlag(stored, flag), AsFlag(given, flag),
        flag == "run-config" ? "; to add rounds to this run, give --rounds" : "");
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
    settings[kSeedSetting] = fmt::to_string(seed);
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

#include "server/store/recorded_settings.h"

#include "core/text/text.h"
#include "server/store/checkpoints.h"

namespace fedagg {

RecordedSettings RecordedSettings::Read(const std::filesystem::path& folder,
                                        const std::optional<RunSummary>& summary) {
  RecordedSettings settings;
  if (summary && !summary->settings.empty()) {
    settings.source_ = Source::kSummary;
    settings.values_ = summary->settings;
  } else if (auto manifest = Checkpoints(folder / kCheckpointsFolder, 0).ReadNewestManifest()) {
    settings.source_ = Source::kManifest;
    settings.values_ = std::move(manifest->settings);
  }
  if (summary) settings.values_.emplace("rounds", std::to_string(summary->rounds));
  return settings;
}

std::optional<std::string> RecordedSettings::Find(const std::string& name) const {
  if (const auto entry = values_.find(name); entry != values_.end()) return entry->second;
  return Covers(name) ? std::optional<std::string>("") : std::nullopt;
}

bool RecordedSettings::Covers(std::string_view name) const {
  if (source_ == Source::kNone) return false;
  const bool deterministic = values_.contains("deterministic");
  if (IsOneOf(name, {"backend", "devices", "memory-budget"})) return deterministic;
  if (source_ == Source::kSummary) return true;
  // These two lists are what release 0.1.0 wrote into a manifest, so they never change.
  if (IsOneOf(name,
              {"rule", "byzantine", "pre", "rule-option", "optimizer", "optimizer-option",
               "buffers", "minimize", "maximize", "seed", "initial-model", "deterministic"})) {
    return true;
  }
  return deterministic &&
         IsOneOf(name, {"select", "require", "rank-by", "fair-share", "class", "class-config",
                        "min-clients", "clients-per-round", "fit-config"});
}

}  // namespace fedagg

#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "server/store/run_files.h"

namespace fedagg {

// The settings that a run folder has recorded. A folder of release 0.1.0 has only some of them, so
// a setting without a value there may have been set all the same.
class RecordedSettings {
 public:
  // Takes the settings of `summary`, which is the folder's run.json. If that has none, takes those
  // of the newest readable manifest. If there is no such manifest, the settings are unknown.
  static RecordedSettings Read(const std::filesystem::path& folder,
                               const std::optional<RunSummary>& summary);

  const Settings& values() const { return values_; }

  // Returns the setting's value, an empty string if it was not set, or nothing if that is unknown.
  std::optional<std::string> Find(const std::string& name) const;

 private:
  enum class Source { kNone, kManifest, kSummary };

  // Whether the setting would have a value here if it had been set.
  bool Covers(std::string_view name) const;

  Source source_ = Source::kNone;
  Settings values_;
};

}  // namespace fedagg

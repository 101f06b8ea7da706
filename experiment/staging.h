#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "experiment/spec.h"
#include "server/config/server_config.h"

namespace fedagg::experiment {

inline constexpr const char* kRunFile = "run.yaml";

// The contents of an experiment's staging folder.
struct Staging {
  // Checks the folder, to find errors that would otherwise appear only in a pod. `config` holds
  // the settings from the folder's kRunFile.
  static Result<Staging> Read(const Spec& spec, ServerConfig config);

  size_t parties = 0;
  uint64_t first_seed = 1;
  std::vector<std::string> aggregator_files;  // Relative to the staging folder.

  // One folder for each party. Empty if no data is copied.
  std::vector<std::filesystem::path> party_data;
};

inline std::string PartyName(size_t index) { return fmt::format("party-{}", index); }

}  // namespace fedagg::experiment

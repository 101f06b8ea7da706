#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "experiment/spec.h"
#include "server/config/server_config.h"

namespace fedagg::experiment {

inline constexpr const char* kRunFile = "run.yaml";

// What an experiment's staging folder holds.
struct Staging {
  // Fails early for what would otherwise fail in a pod. `options` comes from the folder's kRunFile.
  static Result<Staging> Read(const Spec& spec, ServerConfig options);

  size_t parties = 0;
  uint64_t first_seed = 1;
  std::vector<std::string> aggregator_files;      // Relative to the folder.
  std::vector<std::filesystem::path> party_data;  // Empty if none is to be copied.
};

inline std::string PartyName(size_t index) { return fmt::format("party-{}", index); }

}  // namespace fedagg::experiment

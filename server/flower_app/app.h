#pragma once

#include <cstdint>
#include <string>

#include "server/config/server_config.h"
#include "server/flower_app/project.h"

namespace fedagg {

// A bundle of code that SuperNodes download and run.
struct Fab {
  std::string bytes;
  std::string sha256;
};

// The app that --flower-app names, with the overrides of --run-config.
struct FlowerApp {
  static Result<FlowerApp> Read(const ServerConfig& config);

  // A SuperNode keeps the code and the configuration of each run id. So this id changes with both.
  uint64_t RunId(const Fab& of) const;

  FlowerProject project;
  ScalarMap run_config;
  size_t file_count = 0;
  std::string code_checksum;     // Of the files that a plan comes from: Python and pyproject.toml.
  std::string source_checksums;  // A line for each Python file, for sites that have their own copy.

  Fab fab;
  // The same files, and a ClientApp of ours that answers the server's questions. Its source is
  // python/fedagg/flower/_agent.
  Fab agent_fab;

  uint64_t series_id = 0;  // See FlowerAppRecord.
};

}  // namespace fedagg

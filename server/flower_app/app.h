#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "server/config/server_config.h"
#include "server/flower_app/project.h"

namespace fedagg {

// Makes the id of a run or a node from a hash in hexadecimal. The id fits a signed integer. It is
// neither 0 nor 1, which is the id of the server.
uint64_t FlowerIdFrom(std::string_view sha256);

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

  // app_sources.h describes these three.
  std::string code_checksum;
  std::string source_checksums;
  std::optional<std::string> sign_of_defence;

  Fab fab;
  // The same files, and a ClientApp of ours that answers the server's questions. Its source is
  // python/fedagg/flower/_agent.
  Fab agent_fab;

  uint64_t series_id = 0;  // See FlowerAppRecord.
};

}  // namespace fedagg

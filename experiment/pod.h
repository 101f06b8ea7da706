#pragma once

#include <filesystem>
#include <string>

#include "experiment/cluster.h"
#include "experiment/pod_state.h"

// A trial's pod, and the files that go to it and come from it.
namespace fedagg::experiment {

struct Pod {
  std::string role;
  std::string name;
  const Cluster* cluster;
  std::filesystem::path folder;  // Its files are copied from here.
  Argv files;                    // Those that are yet to be.
  PodState state;

  std::string Describe() const {
    return fmt::format("{} in {} {}", role, cluster->name(), state.reason);
  }
};

// Copies its files to the stager, and lets it start.
Status Stage(Pod& pod, Duration timeout, const std::stop_token& stop);

Status SaveLogs(const Pod& pod, const std::filesystem::path& folder, bool with_description);

}  // namespace fedagg::experiment

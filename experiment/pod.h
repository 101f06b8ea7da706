#pragma once

#include <filesystem>
#include <string>

#include "experiment/cluster.h"
#include "experiment/pod_state.h"

// A trial's pod, and the copying of files to and from it.
namespace fedagg::experiment {

struct Pod {
  std::string role;
  std::string name;
  const Cluster* cluster;
  std::filesystem::path folder;  // The local folder that holds the pod's files.
  Argv files;                    // The files that have not been copied yet.
  PodState state;

  std::string Describe() const {
    return fmt::format("{} in {} {}", role, cluster->name(), state.reason);
  }
};

// Copies the pod's files to its stager, and then lets the main container start.
Status CopyFilesToPod(Pod& pod, Duration timeout, const std::stop_token& stop);

// Saves the main container's log as ROLE.out in `folder`. With `with_description`, also saves the
// output of `kubectl describe` as ROLE.pod.
Status SaveLogs(const Pod& pod, const std::filesystem::path& folder, bool with_description);

}  // namespace fedagg::experiment

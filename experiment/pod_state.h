#pragma once

#include <map>
#include <string>

#include "server/store/json_values.h"

namespace fedagg::experiment {

struct PodState {
  enum Phase { kPending, kUnschedulable, kStaging, kRunning, kDone, kFailed };

  Phase phase = kPending;
  std::string reason = "has not started";  // Follows the pod's name in a sentence.
  bool has_log = false;
  bool keeper_runs = false;
  bool main_runs = false;

  // A pod's volumes can be read only while one of its containers runs.
  bool is_readable() const { return keeper_runs || main_runs; }

  bool operator==(const PodState&) const = default;
};

// By name, from a list as `kubectl get pods` gives it. Throws as json::Read expects.
Result<std::map<std::string, PodState>> ReadPodStates(const json::Parsed& list);

}  // namespace fedagg::experiment

#pragma once

#include <map>
#include <string>

#include "core/json/json.h"

namespace fedagg::experiment {

// What a trial needs to know about a pod's status.
struct PodState {
  // The phases are in order, and are compared with < and >=.
  enum Phase { kPending, kUnschedulable, kStaging, kRunning, kDone, kFailed };

  Phase phase = kPending;
  std::string reason = "has not started";  // Follows the pod's name in a message.
  bool has_log = false;
  bool keeper_runs = false;
  bool main_runs = false;

  // A pod's volumes can be read only while one of its containers runs.
  bool is_readable() const { return keeper_runs || main_runs; }

  bool operator==(const PodState&) const = default;
};

// Reads the JSON list from `kubectl get pods`, and returns each pod's state by the pod's name. It
// throws on malformed JSON, so call it through json::Read.
Result<std::map<std::string, PodState>> ReadPodStates(const json::Parsed& list);

}  // namespace fedagg::experiment

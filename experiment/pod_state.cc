#include "experiment/pod_state.h"

#include <array>

#include "experiment/manifests.h"
#include "experiment/process_chain.h"

namespace fedagg::experiment {
namespace {

using json::Parsed;

// These reasons fail the trial, although Kubernetes would keep trying. ErrImagePull is not listed,
// which gives Kubernetes one more try after a first failed pull.
constexpr auto kImageFaults =
    std::to_array<std::string_view>({"ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName"});
constexpr auto kStartFaults = std::to_array<std::string_view>(
    {"CreateContainerConfigError", "CreateContainerError", "RunContainerError"});

// Formats a reason and its message. After a crash, the message is the end of the container's log.
std::string Cause(const Parsed& detail) {
  const std::string message = detail.value("message", "");
  return fmt::format("{}{}{}", detail.value("reason", "no reason is given"),
                     message.empty() ? "" : ": ", Truncate(LastLine(message), 1000));
}

void AdvancePhase(PodState::Phase phase, std::string reason, PodState& state) {
  if (phase < state.phase || state.phase == PodState::kFailed) return;
  state.phase = phase;
  state.reason = std::move(reason);
}

// Any other container was injected by the cluster, such as a service mesh's sidecar.
bool IsTrialContainer(std::string_view name) {
  return name == kMainContainer || name == kStager || name == kKeeper;
}

void ReadTermination(std::string_view name, const Parsed& end, PodState& state) {
  const int status = end.at("exitCode");
  if (end.value("reason", "") == "StartError") {
    AdvancePhase(PodState::kFailed, fmt::format("cannot start: {}", Cause(end)), state);
  } else if (status != 0) {
    AdvancePhase(PodState::kFailed, fmt::format("crashed with status {}: {}", status, Cause(end)),
                 state);
  } else if (name == kMainContainer) {
    AdvancePhase(PodState::kDone, "has exited with status 0", state);
  } else if (name == kKeeper) {
    AdvancePhase(PodState::kFailed, "has lost its keeper container", state);
  }
}

void ReadContainer(const std::string& name, const Parsed& container, PodState& state) {
  const Parsed now = container.value("state", Parsed::object());
  if (now.contains("waiting")) {
    const std::string reason = now["waiting"].value("reason", "");
    const std::string cause = Cause(now["waiting"]);
    if (std::ranges::count(kImageFaults, reason) > 0) {
      AdvancePhase(PodState::kFailed, fmt::format("cannot pull its image: {}", cause), state);
    } else if (std::ranges::count(kStartFaults, reason) > 0) {
      AdvancePhase(PodState::kFailed, fmt::format("cannot start: {}", cause), state);
    } else {
      AdvancePhase(PodState::kPending, fmt::format("has not started: {}", cause), state);
    }
    return;
  }
  state.has_log |= name == kMainContainer;
  if (now.contains("terminated")) {
    ReadTermination(name, now["terminated"], state);
  } else if (name == kStager) {
    AdvancePhase(PodState::kStaging, "waits for its files", state);
  } else if (name == kKeeper) {
    state.keeper_runs = true;
  } else {
    state.main_runs = true;
    if (container.value("ready", false)) AdvancePhase(PodState::kRunning, "is running", state);
  }
}

// Reads all containers into `state`. Returns the first failure of an injected container, or an
// empty string if there is none.
std::string ReadContainers(const Parsed& status, PodState& state) {
  std::string injected_failure;
  for (const char* kind : {"initContainerStatuses", "containerStatuses"}) {
    for (const Parsed& container : status.value(kind, Parsed::array())) {
      const std::string name = container.at("name");
      const Parsed end =
          container.value(Parsed::json_pointer("/state/terminated"), Parsed::object());
      if (IsTrialContainer(name)) {
        ReadContainer(name, container, state);
      } else if (injected_failure.empty() && end.value("exitCode", 0) != 0) {
        injected_failure = fmt::format("in the injected container {}: {}", name, Cause(end));
      }
    }
  }
  return injected_failure;
}

PodState ReadPod(const Parsed& pod) {
  PodState state;
  const Parsed& status = pod.at("status");
  if (pod.at("metadata").contains("deletionTimestamp"))
    AdvancePhase(PodState::kFailed, "was deleted", state);
  const bool has_failed = status.value("phase", "") == "Failed";
  if (has_failed && status.contains("reason")) {
    AdvancePhase(PodState::kFailed, fmt::format("has failed: {}", Cause(status)), state);
  }
  for (const Parsed& condition : status.value("conditions", Parsed::array())) {
    if (condition.at("type") != "PodScheduled" || condition.at("status") != "False") continue;
    AdvancePhase(PodState::kUnschedulable, fmt::format("cannot be scheduled: {}", Cause(condition)),
                 state);
  }
  const std::string injected_failure = ReadContainers(status, state);
  if (!has_failed) return state;
  // An injected container fails the trial only if it kept the main container from finishing.
  if (state.phase < PodState::kDone)
    AdvancePhase(PodState::kFailed, std::string(Trim("has failed " + injected_failure)), state);
  state.keeper_runs = state.main_runs = false;  // An evicted pod may still list them as running.
  return state;
}

}  // namespace

Result<std::map<std::string, PodState>> ReadPodStates(const Parsed& list) {
  std::map<std::string, PodState> states;
  for (const Parsed& pod : list.at("items")) {
    states[pod.at("metadata").at("name").get<std::string>()] = ReadPod(pod);
  }
  return states;
}

}  // namespace fedagg::experiment

#include "cli/experiment/pod_state.h"

#include <array>

#include "cli/experiment/manifests.h"
#include "cli/experiment/pipeline.h"

namespace fedagg::cli::experiment {
namespace {

using json::Parsed;

// Kubernetes would go on trying. After a first ErrImagePull we let it, once.
constexpr auto kImageFaults =
    std::to_array<std::string_view>({"ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName"});
constexpr auto kStartFaults = std::to_array<std::string_view>(
    {"CreateContainerConfigError", "CreateContainerError", "RunContainerError"});

// Of a crash, the message is the end of the log.
std::string Cause(const Parsed& detail) {
  const std::string message = detail.value("message", "");
  return fmt::format("{}{}{}", detail.value("reason", "no reason is given"),
                     message.empty() ? "" : ": ", Shortened(LastLine(message), 1000));
}

void Become(PodState::Phase phase, std::string reason, PodState& state) {
  if (phase < state.phase || state.phase == PodState::kFailed) return;
  state.phase = phase;
  state.reason = std::move(reason);
}

void ReadContainer(const Parsed& container, PodState& state) {
  const std::string name = container.at("name");
  const Parsed now = container.value("state", Parsed::object());
  if (now.contains("waiting")) {
    const std::string reason = now["waiting"].value("reason", "");
    const std::string cause = Cause(now["waiting"]);
    if (std::ranges::count(kImageFaults, reason) > 0) {
      Become(PodState::kFailed, fmt::format("cannot pull its image: {}", cause), state);
    } else if (std::ranges::count(kStartFaults, reason) > 0) {
      Become(PodState::kFailed, fmt::format("cannot start: {}", cause), state);
    } else {
      Become(PodState::kPending, fmt::format("has not started: {}", cause), state);
    }
    return;
  }
  state.has_log |= name == kMainContainer;
  if (now.contains("terminated")) {
    const int status = now["terminated"].at("exitCode");
    if (now["terminated"].value("reason", "") == "StartError") {
      Become(PodState::kFailed, fmt::format("cannot start: {}", Cause(now["terminated"])), state);
    } else if (status != 0) {
      Become(PodState::kFailed,
             fmt::format("crashed with status {}: {}", status, Cause(now["terminated"])), state);
    } else if (name == kMainContainer) {
      Become(PodState::kDone, "has exited with status 0", state);
    }
  } else if (name == kStager) {
    Become(PodState::kStaging, "waits for its files", state);
  } else if (name == kKeeper) {
    state.has_keeper = true;
  } else if (container.value("ready", false)) {
    Become(PodState::kRunning, "is running", state);
  }
}

PodState ReadPod(const Parsed& pod) {
  PodState state;
  const Parsed& status = pod.at("status");
  if (pod.at("metadata").contains("deletionTimestamp"))
    Become(PodState::kFailed, "was deleted", state);
  if (status.value("phase", "") == "Failed" && status.contains("reason")) {
    Become(PodState::kFailed, fmt::format("has failed: {}", Cause(status)), state);
  }
  for (const Parsed& condition : status.value("conditions", Parsed::array())) {
    if (condition.at("type") != "PodScheduled" || condition.at("status") != "False") continue;
    Become(PodState::kUnschedulable, fmt::format("cannot be scheduled: {}", Cause(condition)),
           state);
  }
  for (const char* kind : {"initContainerStatuses", "containerStatuses"}) {
    for (const Parsed& container : status.value(kind, Parsed::array()))
      ReadContainer(container, state);
  }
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

}  // namespace fedagg::cli::experiment

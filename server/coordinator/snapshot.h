#pragma once

#include <array>
#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "server/coordinator/records.h"

// What a coordinator is doing at one moment, for status requests and metrics. Users see the names
// of the phases and the client states, so those names must not change.
namespace fedagg {

// What a run is waiting for. Each phase belongs to one RunStage. The order has no meaning, except
// that kPhaseNames has the same order.
enum class Phase {
  kIdle,         // Waits for a command.
  kGathering,    // Waits for enough clients to join.
  kSurveying,    // Waits for their properties.
  kPlanning,     // Waits for the plan of a Flower app.
  kFetching,     // Waits for the initial parameters.
  kAdopting,     // Waits until the first model is on disk.
  kRefreshing,   // Waits for fresh properties from the clients that are due.
  kForming,      // Waits until enough clients are free to make a quorum.
  kSelecting,    // Waits for a hook to select the cohort.
  kFitting,      // Waits for the cohort's updates.
  kSharing,      // Under secure aggregation: waits for the shares of the clients' secrets.
  kMasking,      // Then for their masked steps.
  kUnmasking,    // Then for the shares that remove the masks from the sums.
  kAggregating,  // Waits until the next model is made and on disk.
  kEvaluating,   // Waits for the evaluations of that model.
  kPolling,      // Waits for every client to answer the task of a command.
  kDraining,     // Waits for the dismissed clients to leave.
  kFinished,
};

inline constexpr auto kPhaseNames = std::to_array<std::string_view>(
    {"idle", "gathering", "surveying", "planning", "fetching", "adopting", "refreshing", "forming",
     "selecting", "fitting", "sharing", "masking", "unmasking", "aggregating", "evaluating",
     "polling", "draining", "finished"});

inline std::string_view NameOf(Phase phase) { return kPhaseNames.at(static_cast<size_t>(phase)); }

// Whether a round is getting its updates in this phase.
inline bool CollectsUpdates(Phase phase) {
  return phase == Phase::kFitting || phase == Phase::kSharing || phase == Phase::kMasking ||
         phase == Phase::kUnmasking;
}

enum class ClientState { kJoining, kIdle, kBusy, kIneligible, kAway };

inline constexpr auto kClientStateNames =
    std::to_array<std::string_view>({"joining", "idle", "busy", "ineligible", "away"});

inline std::string_view NameOf(ClientState state) {
  return kClientStateNames.at(static_cast<size_t>(state));
}

// How many clients are in each ClientState.
using ClientsByState = std::array<size_t, kClientStateNames.size()>;

// The part of a snapshot that is cheap to take.
struct RunGauges {
  Phase phase = Phase::kIdle;
  double phase_seconds = 0;
  uint64_t round = 0;  // The round that made the global model.
  ClientsByState clients{};
  bool ending = false;  // The run is ending, or has ended.
  std::optional<PrivacyRecord> privacy;
  bool has_secret_cohorts = false;  // Then nothing that follows from a cohort may be shown.
};

struct ClientStatus {
  ClientState state = ClientState::kAway;
  std::optional<TaskKind> task;
  double task_seconds = 0;
};

struct RunSnapshot {
  RunGauges gauges;
  RunState state = RunState::kRunning;
  std::optional<std::string> reason;        // The error with which the run ends, if any.
  std::optional<std::string> waiting_for;   // Nothing after the run has finished.
  std::optional<double> seconds_left;       // Nothing if the wait has no deadline.
  std::optional<RoundRecord> open_attempt;  // Its times are counted up to now.
  FleetRecord fleet;                        // It includes the retired clients.
  std::map<std::string, ClientStatus> connected;
};

}  // namespace fedagg

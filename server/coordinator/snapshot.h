#pragma once

#include <array>
#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "server/coordinator/records.h"

// What a coordinator is doing at one moment, for those who watch. The names are public.
namespace fedagg {

// In the order of a run; the five from kRefreshing repeat.
enum class Phase {
  kIdle,        // Until a command comes.
  kGathering,   // Until enough clients have joined.
  kSurveying,   // Until they have told their properties.
  kFetching,    // Until one has given the initial parameters.
  kAdopting,    // Until those are on disk.
  kRefreshing,  // Until those that are due have told their properties again.
  kForming,     // Until enough clients are idle to make a quorum.
  kFitting,
  kAggregating,
  kEvaluating,
  kPolling,   // Until every client has answered the task of a command.
  kDraining,  // Until the dismissed clients have gone.
  kFinished,
};

inline constexpr auto kPhaseNames = std::to_array<std::string_view>(
    {"idle", "gathering", "surveying", "fetching", "adopting", "refreshing", "forming", "fitting",
     "aggregating", "evaluating", "polling", "draining", "finished"});

inline std::string_view NameOf(Phase phase) { return kPhaseNames.at(static_cast<size_t>(phase)); }

inline bool IsInAttempt(Phase phase) {
  return phase >= Phase::kRefreshing && phase <= Phase::kEvaluating;
}

// Whether ending the run now would waste what clients or the worker are doing.
inline bool HasOpenWork(Phase phase) {
  using enum Phase;
  return phase == kAdopting || phase == kFitting || phase == kAggregating || phase == kEvaluating ||
         phase == kPolling;
}

enum class ClientState { kJoining, kIdle, kBusy, kIneligible, kAway };

inline constexpr auto kClientStateNames =
    std::to_array<std::string_view>({"joining", "idle", "busy", "ineligible", "away"});

inline std::string_view NameOf(ClientState state) {
  return kClientStateNames.at(static_cast<size_t>(state));
}

// Takes one pass over the connections, and copies nothing of theirs.
struct RunGauges {
  Phase phase = Phase::kIdle;
  double phase_seconds = 0;
  uint64_t round = 0;                                      // That made the global model.
  std::array<size_t, kClientStateNames.size()> clients{};  // By state.
  bool ending = false;                                     // Or ended.
};

struct ClientStatus {
  ClientState state = ClientState::kAway;
  std::optional<TaskKind> task;
  double task_seconds = 0;
};

struct RunSnapshot {
  RunGauges pulse;
  RunState state = RunState::kRunning;
  std::optional<std::string> reason;       // For which the run is not completed.
  std::optional<std::string> waiting_for;  // Nothing once it has finished.
  std::optional<double> seconds_left;
  std::optional<RoundRecord> open_attempt;  // With its times up to now.
  FleetRecord fleet;
  std::map<std::string, ClientStatus> connected;
};

}  // namespace fedagg

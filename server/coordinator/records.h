#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "core/base/scalar.h"
#include "server/selection/records.h"

// What the coordinator has to say about clients and rounds. The run folder stores these.
namespace fedagg {

// kSync only delivers the global model.
enum class TaskKind { kProperties, kParameters, kFit, kEvaluate, kSync };

inline constexpr auto kTaskNames = std::to_array<std::string_view>(
    {"get_properties", "get_parameters", "fit", "evaluate", "sync"});

inline std::string_view NameOf(TaskKind kind) { return kTaskNames.at(static_cast<size_t>(kind)); }

inline bool CarriesModel(TaskKind kind) { return kind >= TaskKind::kFit; }

// How a task ended, as far as its round is concerned. docs/run-folder.md explains each.
enum class TaskEnd {
  kOpen,
  kAccepted,
  kInvalid,
  kFailed,
  kUnimplemented,
  kTimeout,
  kDisconnected,
  kOutrun,
  kStopped,
};

inline constexpr auto kTaskEndNames =
    std::to_array<std::string_view>({"open", "accepted", "invalid", "failed", "unimplemented",
                                     "timeout", "disconnected", "outrun", "stopped"});

inline std::string_view NameOf(TaskEnd end) { return kTaskEndNames.at(static_cast<size_t>(end)); }

// In seconds: from the start of the attempt to the task, from there to the start of its answer, and
// from there until all of that was in.
struct TaskSpan {
  std::string client;
  TaskKind kind;
  double start = 0;
  double execute = 0;
  double fetch = 0;
  TaskEnd end = TaskEnd::kOpen;
};

// What is known of a name, over all the connections that have used it.
struct ClientRecord {
  ScalarMap properties;
  std::string note;  // Why there are no properties, or why its own name was not used.
  size_t joins = 0;
  size_t selected = 0;
  size_t accepted = 0;
  size_t rejected = 0;
  size_t late = 0;
  ClientStats track;
  std::string hardware_class;  // Empty if it is of none.
  std::string unmet;   // Why --require leaves it out, with its values. Empty if it does not.
  bool trains = true;  // False once it has said that it has no fit.
};

using ClientRecords = std::map<std::string, ClientRecord>;

struct FleetRecord {
  std::optional<std::string> initial_parameters_from;
  ClientRecords clients;
};

// One client's answer to a fit or an evaluation, as it came.
struct ClientResult {
  int64_t examples = 0;
  std::optional<double> loss;
  ScalarMap metrics;
  double seconds = 0;
  std::optional<double> share;  // Of the round's weight, if the rule weighs updates.
};

struct Rejection {
  std::string client;
  std::string reason;
};

// The outcome of giving one kind of task to some clients. Lists are sorted by name.
struct TaskResults {
  std::map<std::string, ClientResult> accepted;
  std::vector<Rejection> rejected;
  // Means weighted by examples, each over the clients that sent a finite number for it.
  std::optional<double> loss;
  std::map<std::string, double> metrics;
  std::map<std::string, Numbers> lists;  // The same by element, for lists of the commonest length.
};

// Whom the rule kept, best first, if it chooses; and a score for each, unless it is the plain mean.
struct RuleOutcome {
  std::vector<std::string> kept;
  std::map<std::string, double> scores;
};

// What the server's own evaluation made of a model.
struct ServerEvaluation {
  ScalarMap metrics;
  std::optional<std::string> failure;
};

struct PhaseSeconds {
  double wait = 0;
  double fit = 0;
  double aggregate = 0;
  double save = 0;
  double evaluate = 0;

  double total() const { return wait + fit + aggregate + save + evaluate; }
};

struct Best {
  uint64_t round;
  double value;
};

// One attempt at a round.
struct RoundRecord {
  uint64_t round = 0;
  uint64_t attempt = 0;  // From 1, within the round.
  std::optional<std::string> failure;
  std::vector<std::string> selected;
  Selection selection;
  TaskResults fit;
  RuleOutcome rule;
  TaskResults evaluation;
  std::optional<ServerEvaluation> server;
  std::vector<std::string> late;  // Answered an earlier task during this attempt.
  PhaseSeconds seconds;
  std::vector<TaskSpan> timeline;  // In the order in which they were given.
  std::optional<Best> best;        // So far.
};

// What came of giving the global model to all clients, between rounds.
struct EvaluationRecord {
  uint64_t round = 0;  // That made the model.
  TaskResults tally;
  std::optional<ServerEvaluation> server;
};

// kStopped is at someone's wish, before the run was complete.
enum class RunState { kRunning, kComplete, kStopped, kFailed };

inline constexpr auto kRunStateNames =
    std::to_array<std::string_view>({"running", "complete", "stopped", "failed"});

inline std::string_view NameOf(RunState state) {
  return kRunStateNames.at(static_cast<size_t>(state));
}

// What one client reported for the run's goal.
struct ClientFigure {
  double value;
  double examples;
};

using ClientFigures = std::map<std::string, ClientFigure>;

// How models have compared by the run's goal.
struct EarlyStoppingState {
  std::optional<Best> best;
  std::optional<double> bar;  // The last value that improved by more than the least delta.
  uint64_t stale = 0;         // Evaluations since.
  // What made up those two values. Empty for a figure of the server's.
  ClientFigures best_clients;
  ClientFigures bar_clients;
};

// All that a coordinator needs to go on with a run. Cohorts are drawn from the seed and these
// numbers, so there is no other random state.
struct CoordinatorState {
  uint64_t round = 0;                      // That made the global model.
  uint64_t failed_attempts = 0;            // At the next.
  std::optional<RoundRecord> unevaluated;  // The record of `round`, until it is complete.
  EarlyStoppingState standing;
  size_t connected = 0;           // Or expected back.
  std::set<std::string> members;  // Of a deterministic run.
  FleetRecord fleet;              // Without the clients that are retired.
  double fair_credit = 0;         // Updates by which the fair share is ahead.
  // The records that were retired since the last progress, which the store adds to those before. In
  // the progress that a run resumes from, all of them. A record in `fleet` is newer.
  ClientRecords retired;
};

}  // namespace fedagg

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

// The coordinator's records of clients and rounds. The run folder stores them.
namespace fedagg {

// kSync only delivers the global model. kPlan asks for the plan of a Flower app. kSecure is one of
// the exchanges of secure aggregation.
enum class TaskKind { kProperties, kParameters, kFit, kEvaluate, kSync, kPlan, kSecure };

inline constexpr auto kTaskNames = std::to_array<std::string_view>(
    {"get_properties", "get_parameters", "fit", "evaluate", "sync", "get_plan", "secure"});

inline std::string_view NameOf(TaskKind kind) { return kTaskNames.at(static_cast<size_t>(kind)); }

inline bool CarriesModel(TaskKind kind) {
  return kind == TaskKind::kFit || kind == TaskKind::kEvaluate || kind == TaskKind::kSync;
}

// How a task ended, from its round's point of view. docs/run-folder.md explains each value.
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
  kStale,
};

inline constexpr auto kTaskEndNames =
    std::to_array<std::string_view>({"open", "accepted", "invalid", "failed", "unimplemented",
                                     "timeout", "disconnected", "outrun", "stopped", "stale"});

inline std::string_view NameOf(TaskEnd end) { return kTaskEndNames.at(static_cast<size_t>(end)); }

// One task in the timeline of an attempt. Times are in seconds.
struct TaskSpan {
  std::string client;
  TaskKind kind;
  double start = 0;    // From the start of the attempt until the task was sent. It may be negative.
  double execute = 0;  // From then until the answer began to arrive.
  double fetch = 0;    // From then until the whole answer had arrived.
  TaskEnd end = TaskEnd::kOpen;
};

// The history of one client name, over all the connections that have used it.
struct ClientRecord {
  ScalarMap properties;
  std::string note;  // Why the client has no properties, or why its own name was not used.
  size_t joins = 0;
  size_t selected = 0;
  size_t accepted = 0;
  size_t rejected = 0;
  size_t late = 0;
  ClientStats stats;
  std::string hardware_class;  // Empty if the client is in no class.
  std::string unmet;           // Why the client fails --require, with its values. Otherwise empty.
  bool trains = true;          // False after the client has reported that it has no fit.
};

using ClientRecords = std::map<std::string, ClientRecord>;

// A client as a user's hook sees it.
struct NamedClient {
  std::string name;
  ClientRecord record;
};

struct FleetRecord {
  std::optional<std::string> initial_parameters_from;
  ClientRecords clients;
};

// One client's accepted answer to a fit or an evaluation.
struct ClientResult {
  static constexpr int64_t kWithheld = -1;  // A private run does not record the examples of a fit.

  int64_t examples = 0;
  std::optional<double> loss;
  ScalarMap metrics;
  double seconds = 0;
  std::optional<double> share;  // Its share of the round's weight, if the rule weighs updates.
  std::string codec;            // The codec in which an update arrived. Empty if it had none.
  double discount = 1;          // The weight of a stale update is multiplied by this.
  std::string credential;  // Of the client that sent an update. Empty if the client is anonymous.
};

struct Rejection {
  std::string client;
  std::string reason;
};

// The outcome of giving one kind of task to some clients. Lists are sorted by name.
struct TaskResults {
  std::map<std::string, ClientResult> accepted;
  std::vector<Rejection> rejected;
  // These means are weighted by examples. Each covers the clients that sent a finite value for it.
  std::optional<double> loss;
  std::map<std::string, double> metrics;
  // The element-wise means of metrics that are lists. Only lists of the most common length count.
  std::map<std::string, Numbers> lists;
};

// What the rule reports about the clients of a round.
struct RuleOutcome {
  std::vector<std::string> kept;         // Best first. Empty unless the rule chooses among updates.
  std::map<std::string, double> scores;  // Empty if the rule is the plain mean.
  std::optional<double> clip;            // With differential privacy, the clip of this round.
  // The reason, for each client whose secure sum turned out to be unusable.
  std::map<std::string, std::string> left_out;
};

// The state of a run with differential privacy, after an attempt.
struct PrivacyRecord {
  double epsilon = 0;
  double delta = 0;
  double noise_multiplier = 0;
};

// The result of the server's own evaluation of a model.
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

// The round that made the best model, and its value of the monitored metric.
struct Best {
  uint64_t round;
  double value;
};

// One attempt at a round.
struct RoundRecord {
  uint64_t round = 0;
  uint64_t attempt = 0;  // The first attempt at a round is number 1.
  std::optional<std::string> failure;
  std::vector<std::string> selected;
  Selection selection;
  TaskResults fit;
  // In an asynchronous round: for each accepted update, how many rounds old its model was.
  std::map<std::string, uint64_t> staleness;
  std::optional<double>
      step_scale;  // There too: the factor by which the rule's step was multiplied.
  RuleOutcome rule;
  TaskResults evaluation;
  std::optional<ServerEvaluation> server;
  std::vector<std::string> late;  // Clients whose late answer came since the previous attempt.
  PhaseSeconds seconds;
  std::vector<TaskSpan> timeline;  // In the order in which the tasks were sent.
  std::optional<Best> best;        // The best model of the run so far.
  std::optional<PrivacyRecord> privacy;
  // The writer adds these two, if the run has a folder. A failed attempt has no model.
  std::string time;
  std::string model_sha256;
};

// The results of an evaluation of the global model by all clients, between two rounds.
struct EvaluationRecord {
  uint64_t round = 0;  // The round that made the model.
  TaskResults results;
  std::optional<ServerEvaluation> server;
};

// kStopped means that someone stopped the run before it was complete.
enum class RunState { kRunning, kComplete, kStopped, kFailed };

inline constexpr auto kRunStateNames =
    std::to_array<std::string_view>({"running", "complete", "stopped", "failed"});

inline std::string_view NameOf(RunState state) {
  return kRunStateNames.at(static_cast<size_t>(state));
}

// What one client reported for the monitored metric.
struct ClientFigure {
  double value;
  double examples;
};

using ClientFigures = std::map<std::string, ClientFigure>;

// How the models so far compare by the monitored metric.
struct EarlyStoppingState {
  std::optional<Best> best;
  std::optional<double> threshold;        // The last value that improved by more than min_delta.
  uint64_t evaluations_without_gain = 0;  // How many evaluations since then showed no such gain.
  // The clients' values behind the two values above. Empty if the server computes the metric.
  ClientFigures best_clients;
  ClientFigures threshold_clients;
};

// Everything that a coordinator needs to resume a run. Cohorts are drawn from the seed and these
// numbers, so there is no other random state.
struct CoordinatorState {
  uint64_t round = 0;                      // The round that made the global model.
  uint64_t failed_attempts = 0;            // How many attempts at the next round have failed.
  std::optional<RoundRecord> unevaluated;  // The record of `round`, until its evaluation is over.
  EarlyStoppingState early_stopping;
  size_t connected = 0;              // How many clients are connected or reconnecting.
  std::vector<std::string> members;  // The clients of a --deterministic run.
  FleetRecord fleet;                 // Without the records that are current in the journal.
  double fair_credit = 0;            // By how many updates the fair share is ahead of its target.

  // The journal: the records of retired clients, and most records of a large fleet. When saving,
  // these are only the new entries, which the store appends. When resuming, they are all entries.
  // If a name is also in `fleet`, the record in `fleet` is newer.
  ClientRecords journal;
};

}  // namespace fedagg

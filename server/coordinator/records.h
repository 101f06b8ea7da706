#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "core/base/scalar.h"
#include "server/selection/records.h"

// What the coordinator has to say about clients and rounds. The run folder stores these.
namespace fedagg {

// What is known of a name, over all the connections that have used it.
struct ClientRecord {
  ScalarMap properties;
  std::string note;  // Why there are no properties, or why its own name was not used.
  size_t joins = 0;
  size_t selected = 0;
  size_t accepted = 0;
  size_t rejected = 0;
  size_t late = 0;
  TrackRecord track;
};

struct FleetRecord {
  std::optional<std::string> initial_parameters_from;
  std::map<std::string, ClientRecord> clients;
};

// One client's answer to a fit or an evaluation, as it came.
struct Contribution {
  int64_t examples = 0;
  std::optional<double> loss;
  ScalarMap metrics;
  double seconds = 0;
};

struct Rejection {
  std::string client;
  std::string reason;
};

// The outcome of giving one kind of task to some clients. Lists are sorted by name.
struct Tally {
  std::map<std::string, Contribution> accepted;
  std::vector<Rejection> rejected;
  // Means weighted by examples, each over the clients that sent a finite number for it.
  std::optional<double> loss;
  std::map<std::string, double> metrics;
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

// One attempt at a round.
struct RoundRecord {
  uint64_t round = 0;
  uint64_t attempt = 0;  // From 1, within the round.
  std::optional<std::string> failure;
  std::vector<std::string> selected;
  Selection selection;
  Tally fit;
  RuleOutcome rule;
  Tally evaluation;
  std::optional<ServerEvaluation> server;
  std::vector<std::string> late;  // Answered an earlier task during this attempt.
  PhaseSeconds seconds;
};

struct Best {
  uint64_t round;
  double value;
};

// How models have compared by the run's goal.
struct Standing {
  std::optional<Best> best;
  std::optional<double> bar;  // The last value that improved by more than the least delta.
  uint64_t stale = 0;         // Evaluations since.
};

// All that a coordinator needs to go on with a run. Cohorts are drawn from the seed and these
// numbers, so there is no other random state.
struct Progress {
  uint64_t round = 0;                      // That made the global model.
  uint64_t failed_attempts = 0;            // At the next.
  std::optional<RoundRecord> unevaluated;  // The record of `round`, until it is complete.
  Standing standing;
  size_t connected = 0;           // Or expected back.
  std::set<std::string> members;  // Of a deterministic run.
  FleetRecord fleet;
  double fair_credit = 0;  // Updates by which the fair share is ahead.
};

}  // namespace fedagg

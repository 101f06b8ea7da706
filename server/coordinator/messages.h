#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <variant>

#include "core/base/clock.h"
#include "core/base/result.h"
#include "core/base/scalar.h"
#include "core/log/log.h"
#include "server/coordinator/records.h"

// The coordinator's whole interface: events go in, and effects come out.
namespace fedagg {

// None is ever reused within a run, so a stale message matches nothing.
enum class ConnectionId : uint64_t {};
enum class TaskId : uint64_t {};
enum class CommandId : uint64_t {};

// A step of a run that waits for commands. docs/control.md describes each.
struct Command {
  enum Kind { kStart, kTrain, kSync, kEval, kSave };

  static constexpr auto kNames =
      std::to_array<std::string_view>({"start", "train", "sync", "eval", "save"});

  Kind kind;
  std::optional<uint64_t> rounds;  // The most that kTrain is to add.
};

// How the run stands once an order has been carried out.
struct CommandResult {
  uint64_t round;
  uint64_t trained;  // Rounds, for this order.
  bool complete;
  size_t clients;  // Connected; or after kSync and kEval, those that answered.
  std::optional<EvaluationRecord> evaluation;
};

struct ModelSummary;

// An answer, without its tensors.
struct TaskResponse {
  int64_t examples = 0;
  std::optional<double> loss;
  ScalarMap values;  // Properties or metrics.

  // Each is logged once for a connection, unless it is empty.
  std::string warning;     // From the client.
  std::string conversion;  // As in Update.

  // As in Update: for initial parameters, and for an update that proposes another layout.
  std::shared_ptr<const ModelSummary> summary;
  std::string misfit;
};

// The client has no code for this kind of task.
struct NotImplemented {};

// An Error is the cause for which the answer is unusable.
using Answer = std::variant<TaskResponse, NotImplemented, Error>;

namespace event {

struct Joined {
  ConnectionId connection;
  std::string peer;
  std::string name;  // If it is not empty, it overrides the name in the client's properties.
};

struct Left {
  ConnectionId connection;
  std::string reason;
  bool redials = false;  // If it is alive, it will be back.
};

// A client that was dismissed is still getting the final model.
struct StillFetching {};

// Tensors that came with it are valid. They are dropped after the step, unless an effect of that
// step takes them.
struct Replied {
  ConnectionId connection;
  TaskId task;
  Answer answer;
  Duration fetch{};  // Since the answer began to come.
};

// The model that `task` asked for is on disk, and is the one that tasks now carry.
struct ModelCommitted {
  TaskId task;
  RuleOutcome rule;
  double save_seconds = 0;
};

// The global model is as it was.
struct AggregationFailed {
  TaskId task;
  std::string reason;
  bool excused = false;  // The cause has been removed, so this counts towards no limit.
};

struct ModelEvaluated {
  TaskId task;
  ServerEvaluation evaluation;
};

// The run cannot go on for now.
struct Aborted {
  std::string reason;
  RunState state = RunState::kFailed;
};

// Gets exactly one ReplyToCommand, unless the run has finished.
struct CommandReceived {
  CommandId id;
  Command order;
};

// The run is to end well, with the model that it has once the open round is over.
struct StopRequested {};

struct TimePassed {};

}  // namespace event

using Event =
    std::variant<event::Joined, event::Left, event::StillFetching, event::Replied,
                 event::ModelCommitted, event::AggregationFailed, event::ModelEvaluated,
                 event::Aborted, event::CommandReceived, event::StopRequested, event::TimePassed>;

namespace effect {

// A connection has one task at a time.
struct Assign {
  ConnectionId connection;
  TaskId task;
  TaskKind kind;
  ScalarMap config;
};

// Tell the client that the run is over.
struct Dismiss {
  ConnectionId connection;
  Status outcome;  // If it is good, the global model is the final one.
};

// Cut the connection, with an error for the client. The coordinator has already forgotten it.
struct Disconnect {
  ConnectionId connection;
  std::string reason;
};

// Keep this step's tensors until the first model is chosen.
struct HoldParameters {
  std::string client;
};

// Commit the first global model: the user's file, or the parameters of the client that the progress
// names, or else a model with no tensors. In a run that resumes, only get ready to go on from the
// model that is committed.
struct AdoptInitialModel {
  TaskId task;
  CoordinatorState progress;
};

// Add this step's tensors to the round.
struct AcceptUpdate {
  std::string client;
  double weight;
};

// Make the next global model of the updates that the progress lists as accepted, and commit it
// together with the progress, which holds if that succeeds.
struct Aggregate {
  TaskId task;
  CoordinatorState progress;
};

// Have the server evaluate the global model.
struct EvaluateModel {
  TaskId task;
  uint64_t round;
};

struct DiscardUpdates {};

struct ShowFleet {
  std::vector<std::pair<std::string, ClientRecord>> strongest_first;
};

struct SaveFleet {
  FleetRecord record;  // Without the clients that are retired.
};

// Store the record and the progress that follows from it, and only then announce it.
struct SaveRound {
  RoundRecord record;
  CoordinatorState progress;
};

struct SaveEvaluation {
  EvaluationRecord record;
};

// Keep the global model for good.
struct KeepModel {
  uint64_t round;
};

// Answer an order, once all before this is on disk.
struct ReplyToCommand {
  CommandId id;
  Result<CommandResult> result;
};

struct Say {
  LogLevel level;
  std::string text;
};

// The last effect of a run.
struct Finish {
  Status outcome;
  bool all_left = true;  // If not, the run's next start should tell them again that it is over.
  RunState state = RunState::kComplete;
};

}  // namespace effect

// To be carried out in order.
using Effect =
    std::variant<effect::Assign, effect::Dismiss, effect::Disconnect, effect::HoldParameters,
                 effect::AdoptInitialModel, effect::AcceptUpdate, effect::Aggregate,
                 effect::EvaluateModel, effect::DiscardUpdates, effect::ShowFleet,
                 effect::SaveFleet, effect::SaveRound, effect::SaveEvaluation, effect::KeepModel,
                 effect::ReplyToCommand, effect::Say, effect::Finish>;

}  // namespace fedagg

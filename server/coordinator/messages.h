#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <variant>

#include "core/base/clock.h"
#include "core/base/result.h"
#include "core/base/scalar.h"
#include "core/log/log.h"
#include "core/secure/unmask.h"
#include "server/coordinator/plan.h"
#include "server/coordinator/records.h"

// The coordinator's whole interface: events go in, and effects come out.
namespace fedagg {

// No id is reused within a run, so an outdated message matches nothing.
enum class ConnectionId : uint64_t {};
enum class TaskId : uint64_t {};
enum class CommandId : uint64_t {};

// An operator's command for a run with --wait-for-commands. docs/control.md describes each kind.
struct Command {
  enum Kind { kStart, kTrain, kSync, kEval, kSave };

  static constexpr auto kNames =
      std::to_array<std::string_view>({"start", "train", "sync", "eval", "save"});

  Kind kind;
  std::optional<uint64_t> rounds;  // For kTrain: the maximum number of rounds to add.
};

// The state of the run after a command has been carried out.
struct CommandResult {
  uint64_t round;
  uint64_t trained;  // How many rounds this command added.
  bool complete;
  size_t clients;  // How many are connected. After kSync and kEval: how many answered.
  std::optional<EvaluationRecord> evaluation;
};

struct ModelSummary;

// A client's answer to kPlan. The coordinator compares plans, but does not read them.
struct OfferedPlan {
  std::string text;
  std::string essence;     // The parts of the text that every honest client gives alike.
  size_t tolerated = 0;    // How many clients may be faulty under this plan's rule.
  size_t min_clients = 0;  // How many clients a run under this plan would wait for.
};

// A client's answer to a task, without its tensors.
struct TaskResponse {
  int64_t examples = 0;
  std::optional<double> loss;  // The evaluation of a Flower app may have none.
  ScalarMap values;            // Properties or metrics.

  // The log shows only the first non-empty `warning` and `conversion` of each connection.
  std::string warning;     // A warning from the client.
  std::string conversion;  // See Update.

  // These two are set for initial parameters, and for an update that proposes another layout. See
  // Update.
  std::shared_ptr<const ModelSummary> summary;
  std::string mismatch;

  std::string codec;  // The codec in which an update arrived. Empty if it had none.

  std::shared_ptr<const OfferedPlan> plan;  // Set for kPlan.

  // Set if the task had a secure::Request, unless that asked for the masked step.
  std::shared_ptr<const secure::Reply> secure;
};

// A group of secure aggregation whose sum can be unmasked.
struct MaskedGroup {
  size_t number;  // As in AcceptMaskedStep.
  secure::Transcript transcript;
  std::vector<std::string> clients;  // Those whose steps are in the sum, sorted.
  double weight = 0;                 // Their total.
};

// The client has no code for this kind of task.
struct NotImplemented {};

// An Error says why the answer is unusable.
using Answer = std::variant<TaskResponse, NotImplemented, Error>;

namespace event {

struct Joined {
  ConnectionId connection;
  std::string peer;
  // The name that the client has proved. If it is not empty, it overrides the name in the client's
  // properties.
  std::string name;
  std::string credential;                      // With which it proved that name. It may be empty.
  std::optional<secure::ClientTerms> masking;  // Set if it can take part in secure aggregation.
};

struct Left {
  ConnectionId connection;
  std::string reason;
  bool will_reconnect = false;  // The client will reconnect if it is still running.
};

// A dismissed client is still downloading the final model.
struct StillFetching {};

// A client has answered. Any tensors that came with the answer have been checked. They are dropped
// after the step, unless an effect of that step takes them.
struct Replied {
  ConnectionId connection;
  TaskId task;
  Answer answer;
  Duration fetch{};  // How long the answer took to arrive, from its first byte.
};

// The model that `task` asked for is on disk. From now on, tasks carry this model.
struct ModelCommitted {
  TaskId task;
  RuleOutcome rule;
  double save_seconds = 0;
};

// The model that `task` asked for could not be made. The global model has not changed.
struct AggregationFailed {
  TaskId task;
  std::string reason;
  // The cause has been removed, so this failure does not count towards `max_failed_rounds`.
  bool is_transient = false;
};

struct ModelEvaluated {
  TaskId task;
  ServerEvaluation evaluation;
};

// The hook has selected these clients. Names that it was not offered are ignored.
struct CohortSelected {
  TaskId task;
  std::set<std::string> names;
};

// The outcome of AdoptPlan: what the run follows from now on, or why it cannot follow that plan.
struct PlanChecked {
  Result<std::shared_ptr<const RunPlan>> plan;
};

// The run must end now. It can be resumed later.
struct Aborted {
  std::string reason;
  RunState state = RunState::kFailed;
};

// Each command gets exactly one ReplyToCommand, unless the run has finished.
struct CommandReceived {
  CommandId id;
  Command command;
};

// The run should end without an error, after the open round is over.
struct StopRequested {};

struct TimePassed {};

}  // namespace event

using Event = std::variant<event::Joined, event::Left, event::StillFetching, event::Replied,
                           event::ModelCommitted, event::AggregationFailed, event::ModelEvaluated,
                           event::CohortSelected, event::PlanChecked, event::Aborted,
                           event::CommandReceived, event::StopRequested, event::TimePassed>;

namespace effect {

// Send a task to a client. A connection has at most one task at a time.
struct Assign {
  ConnectionId connection;
  TaskId task;
  TaskKind kind;
  ScalarMap config;
  std::string client;
  std::string hardware_class;                     // The client's. Empty if it is in no class.
  std::shared_ptr<const secure::Request> secure;  // Set for kSecure.
};

// Tell these clients that the run is over.
struct Dismiss {
  std::vector<ConnectionId> connections;
  Status outcome;  // If it is not an error, the global model is the final model.
};

// Close the connection, with an error for the client. The coordinator has already removed it.
struct Disconnect {
  ConnectionId connection;
  std::string reason;
};

// Make the run follow this OfferedPlan's text, if it can.
struct AdoptPlan {
  std::string text;
};

// Keep this step's tensors until the first model is chosen.
struct HoldParameters {
  std::string client;
};

// Commit the first global model. It is the user's file, or the parameters of the client that the
// state names, or else a model with no tensors. A resumed run has a committed model already, so
// only prepare to continue from that model.
struct AdoptInitialModel {
  TaskId task;
  CoordinatorState run_state;
};

// Add this step's tensors to the round.
struct AcceptUpdate {
  std::string client;
  double weight;
};

// Keep this step's tensors, and the model that they started from, until one of the next two effects
// names the client. A client has at most one such update.
struct HoldUpdate {
  std::string client;
};

// Add the client's held update to the round, as a step from the global model.
struct AcceptHeldUpdate {
  std::string client;
  double weight;
};

struct DropHeldUpdate {
  std::string client;
};

// Add this step's tensor to the sum of a group of secure aggregation.
struct AcceptMaskedStep {
  size_t group;
};

// Make the next Aggregate use the sums of these groups as the round's updates.
struct UnmaskSums {
  std::vector<MaskedGroup> groups;
};

// Store the record. No task that follows may ask for unmasking until the record is on disk.
struct SaveUnmasking {
  Unmasking unmasking;
};

// Append to the privacy ledger. If that fails, no later model may be committed.
struct SaveRelease {
  LedgerEntry entry;
};

// Make the next global model from the updates that the state lists as accepted. Commit the model
// together with the state. The state describes the run as it will be if the commit succeeds.
struct Aggregate {
  TaskId task;
  CoordinatorState run_state;
  double step_scale = 1;  // The step from the global model to the aggregate is multiplied by this.
};

// Have the server evaluate the global model.
struct EvaluateModel {
  TaskId task;
  uint64_t round;
};

// Have the host program's hook select a cohort among these clients. The host limits the hook's
// time, and aborts the run if the hook fails.
struct SelectCohort {
  TaskId task;
  uint64_t round;
  std::vector<NamedClient> clients;
};

// Drop the updates that were accepted in this attempt.
struct DiscardUpdates {};

// Show the table of connected clients.
struct ShowFleet {
  std::vector<std::pair<std::string, ClientRecord>> strongest_first;
};

struct SaveFleet {
  FleetRecord record;  // Without the records that are current in the journal.
};

// Store an attempt's record and the state after the attempt. Announce the attempt only after that.
struct SaveRound {
  RoundRecord record;
  CoordinatorState run_state;
};

struct SaveEvaluation {
  EvaluationRecord record;
};

// Keep a permanent copy of the global model.
struct KeepModel {
  uint64_t round;
};

// Reply to a command, after all earlier effects are on disk.
struct ReplyToCommand {
  CommandId id;
  Result<CommandResult> result;
};

// Write a line to the log.
struct LogLine {
  LogLevel level;
  std::string text;
};

// The last effect of a run.
struct Finish {
  Status outcome;
  bool all_left = true;  // If false, a restart must tell the clients again that the run is over.
  RunState state = RunState::kComplete;
};

}  // namespace effect

// Effects must be carried out in order.
using Effect =
    std::variant<effect::Assign, effect::Dismiss, effect::Disconnect, effect::AdoptPlan,
                 effect::HoldParameters, effect::AdoptInitialModel, effect::AcceptUpdate,
                 effect::HoldUpdate, effect::AcceptHeldUpdate, effect::DropHeldUpdate,
                 effect::AcceptMaskedStep, effect::UnmaskSums, effect::SaveUnmasking,
                 effect::SaveRelease, effect::Aggregate, effect::EvaluateModel,
                 effect::SelectCohort, effect::DiscardUpdates, effect::ShowFleet, effect::SaveFleet,
                 effect::SaveRound, effect::SaveEvaluation, effect::KeepModel,
                 effect::ReplyToCommand, effect::LogLine, effect::Finish>;

}  // namespace fedagg

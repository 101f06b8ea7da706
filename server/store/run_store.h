#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "core/tensor/model.h"
#include "core/tensor/tensor_views.h"
#include "server/coordinator/disclosures.h"
#include "server/store/manifest.h"
#include "server/store/run_files.h"

namespace fedagg {

// Where a running server keeps its models and its records: a folder, or memory. When a method that
// writes returns success, the data is as safe as the store can make it. Only one thread at a time
// may call the methods, unless a comment says otherwise.
class RunStore {
 public:
  virtual ~RunStore() = default;

  // The run folder. It is empty if the store has none. Any thread may call it.
  virtual const std::filesystem::path& path() const = 0;

  // Whether another server could resume the run.
  virtual bool has_checkpoint() const = 0;

  // Fails if the store has been removed or replaced. Any thread may call it, until Unlock.
  virtual Status CheckStillAtPath() const = 0;

  // Adds these settings and the app's record to the checkpoints that follow.
  virtual void SetPlan(const Settings& settings, const FlowerAppRecord& app) = 0;

  // Records the settings that follow from the plan of a Flower app.
  virtual Status SavePlan(const Settings& settings) = 0;

  // If one of these two fails, so does every later Commit.
  virtual Status SaveRelease(const LedgerEntry& entry) = 0;
  virtual Status SaveUnmasking(const Unmasking& unmasking) = 0;

  // Stores the checkpoint of `run_state.round`, and returns the model's digest. `state` is null if
  // the pipeline keeps no state between rounds.
  virtual Result<uint64_t> Commit(const Model& model, const TensorViews* state,
                                  CoordinatorState run_state, std::vector<size_t> buffers) = 0;

  // Does the work that clients need not wait for after a commit.
  virtual Status Publish() = 0;

  // Adds the time and the hash of the newest model, if the store keeps an audit log.
  virtual Status Stamp(RoundRecord& record) = 0;

  // Stores the record of an attempt, and the state of the run after that attempt.
  virtual Status SaveRound(const RoundRecord& record, CoordinatorState run_state,
                           const RunMetadata& metadata) = 0;

  // Returns the records of all attempts, as the text of rounds.jsonl.
  virtual Result<std::string> ReadRounds() const = 0;

  // Stores the list of clients. The write may wait for a later call or for FlushFleet.
  virtual Status SaveFleet(FleetRecord fleet, const RunMetadata& metadata) = 0;
  virtual Status FlushFleet(const RunMetadata& metadata) = 0;

  virtual Status SaveEvaluation(const EvaluationRecord& record) = 0;
  virtual Status SaveSummary(const RunSummary& summary) const = 0;

  // Keeps a permanent copy of the model of `round`.
  virtual Status KeepModel(uint64_t round) const = 0;

  // Ends the audit log, unless it has ended, and returns its last hash. That is empty if the store
  // keeps no such log.
  virtual Result<std::string> EndAuditLog() = 0;

  // Records that the clients were told that the run ended with the newest model.
  virtual Status MarkFinished() const = 0;

  // Lets another server use the store. No write may follow.
  virtual void Unlock() = 0;
};

}  // namespace fedagg

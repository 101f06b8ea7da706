#pragma once

#include <filesystem>
#include <future>
#include <optional>

#include "server/store/audit_log.h"
#include "server/store/checkpoints.h"
#include "server/store/client_history.h"
#include "server/store/locked_folder.h"
#include "server/store/run_store.h"

namespace fedagg {

inline constexpr size_t kDefaultCheckpoints = 3;

// The path of the model in the checkpoint of `round`, and of the copy that `fedagg ctl save` makes.
std::filesystem::path CheckpointModelPath(const std::filesystem::path& folder, uint64_t round);
std::filesystem::path KeptModelPath(const std::filesystem::path& folder, uint64_t round);

// Writes the files of one run. The checkpoints decide what the state of the run is: after a crash
// or a failed write, Resume makes the other files agree with the newest checkpoint.
//
// When a method that writes returns success, the data is on disk. If the folder has been removed or
// replaced, every write fails.
class RunFolder final : public RunStore {
 public:
  // Creates the folder if it does not exist, locks it, and removes temporary files that a crash
  // left. `keep` is the number of checkpoints to keep.
  static Result<RunFolder> Open(const std::filesystem::path& path,
                                size_t keep = kDefaultCheckpoints);

  // Reads the newest usable checkpoint, and changes no file. Returns nothing for a new run. Fails
  // if the folder has a run's files but no checkpoint.
  Result<std::optional<Checkpoint>> Load() const;

  // Call Begin for a new run, or Resume with the manifest from Load, before any other write.
  void Begin(Settings settings, uint64_t seed, ModelFileOptions model_file = {});
  Status Resume(const Manifest& manifest, const RunMetadata& metadata);

  // Call these two after Begin or Resume. The first fails if the ledger has lost a release.
  Result<Disclosures> LoadDisclosures();
  Status RecordStart(RecordedConfiguration configuration);

  // The settings that the run began with.
  const Settings& settings() const { return newest_.settings; }

  // Whether the clients were told that the run ended with the newest checkpoint's model.
  bool IsFinished() const;

  const std::filesystem::path& path() const override { return path_; }
  bool has_checkpoint() const override { return has_checkpoint_; }
  Status CheckStillAtPath() const override { return locked_->CheckStillAtPath(); }

  void SetPlan(const Settings& settings, const FlowerAppRecord& app) override;
  Status SavePlan(const Settings& settings) override;
  Status SaveRelease(const LedgerEntry& entry) override;
  Status SaveUnmasking(const Unmasking& unmasking) override;
  Status Stamp(RoundRecord& record) override;
  Result<std::string> EndAuditLog() override;

  Result<uint64_t> Commit(const Model& model, const TensorViews* state, CoordinatorState run_state,
                          std::vector<size_t> buffers) override;

  // Removes old checkpoints, and updates model.safetensors and best.safetensors, which are the
  // user's copies.
  Status Publish() override;

  // Appends the record to rounds.jsonl, stores `run_state` in the newest checkpoint, and then
  // updates the user's copies.
  Status SaveRound(const RoundRecord& record, CoordinatorState run_state,
                   const RunMetadata& metadata) override;
  Result<std::string> ReadRounds() const override;

  Status SaveFleet(FleetRecord fleet, const RunMetadata& metadata) override;
  Status FlushFleet(const RunMetadata& metadata) override;
  Status SaveEvaluation(const EvaluationRecord& record) override;
  Status SaveSummary(const RunSummary& summary) const override;
  Status KeepModel(uint64_t round) const override;
  Status MarkFinished() const override;

  // Also removes control.json.
  void Unlock() override;

 private:
  RunFolder(std::filesystem::path path, LockedFolder locked, size_t keep);

  std::filesystem::path Pinned(const std::filesystem::path& name) const {
    return locked_->pinned_path() / name;
  }

  // Writes nothing after an earlier call has failed.
  Status WriteInOrder(const std::function<Status()>& write);

  // Call these only within LockedFolder::Write.
  Status WriteRound(const RoundRecord& record, CoordinatorState run_state,
                    const RunMetadata& metadata);
  Status RewindRecords();
  Status CopyModels();
  void BeginHashingModel();
  // The entry has the newest model, if there is one.
  Result<AuditEntry> EntryWithModel(AuditEntry::Kind kind);

  std::filesystem::path path_;
  std::optional<LockedFolder> locked_;
  Checkpoints checkpoints_;
  ClientHistory clients_;
  AuditLog audit_;
  Manifest newest_;
  std::shared_future<Result<std::string>> model_sha256_;  // Of `newest_`, once it has been begun.
  std::optional<uint64_t> published_round_;  // The round of the model in model.safetensors.
  std::optional<uint64_t> published_best_;   // The round of the model in best.safetensors.
  bool has_checkpoint_ = false;
  // The first failure of WriteInOrder. After it, Commit writes nothing either. So no record has a
  // gap, and no model is released without its line in the ledger.
  Status first_error_;
};

}  // namespace fedagg

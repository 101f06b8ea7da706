#pragma once

#include <filesystem>
#include <optional>

#include "server/store/checkpoints.h"
#include "server/store/client_history.h"
#include "server/store/locked_folder.h"
#include "server/store/run_store.h"

namespace fedagg {

inline constexpr size_t kDefaultCheckpoints = 3;

// The files of a run folder that other parts of fedagg read.
inline constexpr const char* kRoundsFile = "rounds.jsonl";
inline constexpr const char* kEvaluationsFile = "evaluations.jsonl";
inline constexpr const char* kClientsFile = "clients.json";
inline constexpr const char* kSummaryFile = "run.json";
inline constexpr const char* kControlFile = "control.json";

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

  // The settings that the run began with.
  const Settings& settings() const { return newest_.settings; }

  // Whether the clients were told that the run ended with the newest checkpoint's model.
  bool IsFinished() const;

  const std::filesystem::path& path() const override { return path_; }
  bool has_checkpoint() const override { return has_checkpoint_; }
  Status CheckStillAtPath() const override { return locked_->CheckStillAtPath(); }

  void SetPlan(const Settings& settings, const FlowerAppRecord& app) override;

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
  Status SaveEvaluation(const EvaluationRecord& record) const override;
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

  // Call these three only within LockedFolder::Write.
  Status WriteRound(const RoundRecord& record, CoordinatorState run_state,
                    const RunMetadata& metadata);
  Status RewindRecords();
  Status CopyModels();

  std::filesystem::path path_;
  std::optional<LockedFolder> locked_;
  Checkpoints checkpoints_;
  ClientHistory clients_;
  Manifest newest_;
  std::optional<uint64_t> published_round_;  // The round of the model in model.safetensors.
  std::optional<uint64_t> published_best_;   // The round of the model in best.safetensors.
  bool has_checkpoint_ = false;
  // The first failure of SaveRound or Publish. After it, those two and Commit write nothing, so
  // that rounds.jsonl never has a gap.
  Status first_error_;
};

}  // namespace fedagg

#pragma once

#include <filesystem>
#include <optional>

#include "server/store/checkpoints.h"
#include "server/store/client_history.h"
#include "server/store/json.h"
#include "server/store/locked_folder.h"

namespace fedagg {

inline constexpr size_t kDefaultCheckpoints = 3;

// Those of its files that others read.
inline constexpr const char* kRoundsFile = "rounds.jsonl";
inline constexpr const char* kEvaluationsFile = "evaluations.jsonl";
inline constexpr const char* kClientsFile = "clients.json";
inline constexpr const char* kSummaryFile = "run.json";
inline constexpr const char* kControlFile = "control.json";

// The files of one run. The checkpoints are the truth, and the rest follow from them: whatever a
// crash or a failed write leaves, Resume makes the folder agree with the newest. Each save is on
// disk when it returns. Once the folder has been removed or replaced, every save fails.
class RunFolder {
 public:
  // Creates the folder if need be, and locks it.
  static Result<RunFolder> Open(const std::filesystem::path& path,
                                size_t keep = kDefaultCheckpoints);

  const std::filesystem::path& path() const { return path_; }
  bool has_checkpoint() const { return has_checkpoint_; }
  std::filesystem::path ModelOf(uint64_t round) const;

  // Fails if the path no longer leads to the folder that was locked. For any thread, until Unlock.
  Status CheckIsOurs() const { return locked_->CheckHasItsName(); }

  // Changes nothing. A folder with a run's files but no checkpoint is refused.
  Result<std::optional<Checkpoint>> Load() const;

  // One of these two comes before any save.
  void Begin(Settings settings, uint64_t seed, Publication publication = {});
  Status Resume(const Manifest& manifest, const RunMetadata& facts);

  // `digest` is the model's, and `state` is null if the method carries none.
  Status Commit(const Model& model, uint64_t digest, const TensorViews* state,
                CoordinatorState progress, std::vector<size_t> buffers = {});
  // Brings the user's copies of the last and the best model up to date. SaveRound does so too.
  Status Publish();
  Status SaveRound(const RoundRecord& record, CoordinatorState progress, const RunMetadata& facts);
  // With many retired clients the file may lag behind, until FlushFleet.
  Status SaveFleet(FleetRecord record, const RunMetadata& facts);
  Status FlushFleet(const RunMetadata& facts);
  Status SaveEvaluation(const EvaluationRecord& record) const;
  Status SaveSummary(const RunSummary& summary) const;

  // Where KeepModel puts the model of a round that has a checkpoint, to outlast that.
  std::filesystem::path KeptModelOf(uint64_t round) const;
  Status KeepModel(uint64_t round) const;

  // Whether clients were told that the run was over, with the newest model.
  bool IsFinished() const;
  Status MarkFinished() const;

  // Removes the control file, and lets another server have the folder. No save may follow.
  void Unlock();

 private:
  RunFolder(std::filesystem::path path, LockedFolder locked, size_t keep);

  // These are for use within LockedFolder::Write.
  std::filesystem::path Pinned(const std::filesystem::path& name) const {
    return locked_->pinned_path() / name;
  }
  Status Record(const RoundRecord& record, CoordinatorState progress, const RunMetadata& facts);
  Status RewindRecords();
  Status CopyModels();

  std::filesystem::path path_;
  std::optional<LockedFolder> locked_;
  Checkpoints checkpoints_;
  ClientHistory clients_;
  Manifest newest_;
  std::optional<uint64_t> published_round_;
  std::optional<uint64_t> published_best_;
  bool has_checkpoint_ = false;
  Status records_;  // Once one is missing, nothing may follow it.
};

}  // namespace fedagg

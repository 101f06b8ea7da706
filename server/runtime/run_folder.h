#pragma once

#include <filesystem>
#include <optional>

#include "core/base/file.h"
#include "server/runtime/checkpoints.h"
#include "server/runtime/json.h"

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
// disk when it returns.
class RunFolder {
 public:
  // Creates the folder if need be, and locks it.
  static Result<RunFolder> Open(const std::filesystem::path& path,
                                size_t keep = kDefaultCheckpoints);

  const std::filesystem::path& path() const { return path_; }
  bool has_checkpoint() const { return has_checkpoint_; }
  std::filesystem::path ModelOf(uint64_t round) const { return checkpoints_.ModelOf(round); }

  // Changes nothing. A folder with a run's files but no checkpoint is refused.
  Result<std::optional<Checkpoint>> Load() const;

  // One of these two comes before any save.
  void Begin(Settings settings, uint64_t seed, Publication publication = {});
  Status Resume(const Manifest& manifest, const RunFacts& facts);

  // `digest` is the model's, and `state` is null if the method carries none.
  Status Commit(const Model& model, uint64_t digest, const TensorViews* state, Progress progress,
                std::vector<size_t> buffers = {});
  Status SaveRound(const RoundRecord& record, Progress progress, const RunFacts& facts);
  Status SaveFleet(const FleetRecord& record, const RunFacts& facts) const;
  Status SaveEvaluation(const PollRecord& record) const;
  Status SaveSummary(const RunSummary& summary) const;

  // Where KeepModel puts the model of a round that has a checkpoint, to outlast that.
  std::filesystem::path KeptModelOf(uint64_t round) const;
  Status KeepModel(uint64_t round) const;

  // Whether clients were told that the run was over, with the newest model.
  bool IsFinished() const;
  Status MarkFinished() const;

  // Lets another server have the folder. No save may follow.
  void Unlock() { lock_.reset(); }

 private:
  RunFolder(std::filesystem::path path, File lock, size_t keep);

  Status Record(const RoundRecord& record, Progress progress, const RunFacts& facts);
  Status RewindRecords();
  Status Publish() const;

  std::filesystem::path path_;
  std::optional<File> lock_;
  Checkpoints checkpoints_;
  Manifest newest_;
  bool has_checkpoint_ = false;
  Status records_;  // Once one is missing, nothing may follow it.
};

}  // namespace fedagg

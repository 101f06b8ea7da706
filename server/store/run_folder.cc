#include "server/store/run_folder.h"

#include <unistd.h>

namespace fedagg {
namespace {

namespace fs = std::filesystem;

constexpr const char* kModelFile = "model.safetensors";
constexpr const char* kBestModelFile = "best.safetensors";
constexpr const char* kUndoneFile = "rounds.undone.jsonl";
constexpr const char* kSavedFolder = "saved";
constexpr const char* kFinishedFile = "finished";
constexpr const char* kRetiredFile = "retired.jsonl";

// Removes temporary files that a crash left. Unless `all` is set, it removes only those of the
// run's own files, because the user may be writing other files in the same folder.
void RemovePartialFiles(const fs::path& folder, bool all) {
  std::error_code error;
  for (fs::directory_iterator file(folder, error), end; !error && file != end;
       file.increment(error)) {
    const std::string name = file->path().filename();
    const size_t mark = name.find(kPartialMark);
    bool ours = all;
    for (const char* own : {kModelFile, kBestModelFile, kRoundsFile, kClientsFile, kSummaryFile,
                            kControlFile, "spill"}) {
      ours |= name.substr(0, mark) == own;
    }
    if (ours && mark != std::string::npos) unlink(file->path().c_str());
  }
}

}  // namespace

fs::path CheckpointModelPath(const fs::path& folder, uint64_t round) {
  return Checkpoints(folder / kCheckpointsFolder, 0).ModelOf(round);
}

fs::path KeptModelPath(const fs::path& folder, uint64_t round) {
  return folder / kSavedFolder / fmt::format("{:06}.safetensors", round);
}

RunFolder::RunFolder(fs::path path, LockedFolder locked, size_t keep)
    : path_(std::move(path)),
      locked_(std::move(locked)),
      checkpoints_(Pinned(kCheckpointsFolder), keep),
      clients_(Pinned(kCheckpointsFolder) / kRetiredFile, Pinned(kClientsFile)) {}

Result<RunFolder> RunFolder::Open(const fs::path& path, size_t keep) {
  LockedFolder locked = FEDAGG_TRY(LockedFolder::Open(path));
  RemovePartialFiles(path, false);
  RemovePartialFiles(path / kCheckpointsFolder, true);
  RemovePartialFiles(path / kSavedFolder, true);
  return RunFolder(path, std::move(locked), keep);
}

// This reads through the user's path and not the pinned path, because warnings print the path.
Result<std::optional<Checkpoint>> RunFolder::Load() const {
  std::optional<Checkpoint> newest =
      FEDAGG_TRY(Checkpoints(path_ / kCheckpointsFolder, 0).LoadNewest());
  for (const char* name : {kModelFile, kBestModelFile, kRoundsFile, kClientsFile}) {
    if (newest || !Exists(path_ / name)) continue;
    return Fail("{} already holds {}, but no checkpoint to resume from: choose another --out",
                path_.string(), name);
  }
  if (newest) {
    Manifest& manifest = newest->manifest;
    manifest.run_state.journal = FEDAGG_TRY(
        ClientHistory::Load(path_ / kCheckpointsFolder / kRetiredFile, manifest.retired_bytes));
  }
  return newest;
}

void RunFolder::Begin(Settings settings, uint64_t seed, ModelFileOptions model_file) {
  published_round_.reset();
  newest_ = {.settings = std::move(settings), .seed = seed, .model_file = std::move(model_file)};
}

void RunFolder::SetPlan(const Settings& settings, const FlowerAppRecord& app) {
  for (const auto& [flag, value] : settings) newest_.settings[flag] = value;
  newest_.flower_app = app;
}

Status RunFolder::Resume(const Manifest& manifest, const RunMetadata& metadata) {
  newest_ = manifest;
  has_checkpoint_ = true;
  return locked_->Write([&]() -> Status {
    FEDAGG_TRY(checkpoints_.Rewind(manifest.run_state.round));
    FEDAGG_TRY(RewindRecords());
    FEDAGG_TRY(
        clients_.Resume(std::exchange(newest_.run_state.journal, {}), manifest.retired_bytes));
    if (!manifest.run_state.early_stopping.best) unlink(Pinned(kBestModelFile).c_str());
    FEDAGG_TRY(CopyModels());
    if (Exists(Pinned(kClientsFile)) && IsFinished()) return {};
    return clients_.UpdateList(manifest.run_state.fleet, metadata);
  });
}

Result<uint64_t> RunFolder::Commit(const Model& model, const TensorViews* state,
                                   CoordinatorState run_state, std::vector<size_t> buffers) {
  FEDAGG_TRY(first_error_);
  Manifest next{.settings = newest_.settings,
                .seed = newest_.seed,
                .records = newest_.records,
                .run_state = std::move(run_state),
                .buffers = std::move(buffers),
                .model_file = newest_.model_file,
                .retired_bytes = clients_.journal_bytes(),
                .flower_app = newest_.flower_app};
  const Status written = locked_->Write([&]() -> Status {
    FEDAGG_TRY(checkpoints_.Add(next, model, state));
    newest_ = std::move(next);
    has_checkpoint_ = true;
    return {};
  });
  if (!written.ok()) return written.error();
  return newest_.model_digest;
}

Status RunFolder::Publish() {
  if (!first_error_.ok()) return first_error_;
  first_error_ = locked_->Write([this] {
    checkpoints_.Prune();
    return CopyModels();
  });
  return first_error_;
}

Status RunFolder::SaveRound(const RoundRecord& record, CoordinatorState run_state,
                            const RunMetadata& metadata) {
  if (first_error_.ok()) {
    first_error_ =
        locked_->Write([&] { return WriteRound(record, std::move(run_state), metadata); });
  }
  return first_error_;
}

Status RunFolder::WriteRound(const RoundRecord& record, CoordinatorState run_state,
                             const RunMetadata& metadata) {
  FEDAGG_CHECK(has_checkpoint_ && run_state.round == newest_.run_state.round);
  FEDAGG_TRY(File::Append(Pinned(kRoundsFile), AsBytes(ToJson(record, metadata))));
  ++newest_.records;
  FEDAGG_TRY(clients_.Append(std::exchange(run_state.journal, {})));
  newest_.retired_bytes = clients_.journal_bytes();
  newest_.run_state = std::move(run_state);
  FEDAGG_TRY(checkpoints_.ReplaceManifest(newest_));
  return CopyModels();
}

Result<std::string> RunFolder::ReadRounds() const {
  if (newest_.records == 0) return std::string();
  return File::ReadAll(path_ / kRoundsFile, SIZE_MAX / 2);
}

Status RunFolder::SaveFleet(FleetRecord fleet, const RunMetadata& metadata) {
  // Load refuses a folder that has clients.json but no checkpoint.
  if (!has_checkpoint_) return {};
  return locked_->Write([&] { return clients_.UpdateList(std::move(fleet), metadata); });
}

Status RunFolder::FlushFleet(const RunMetadata& metadata) {
  return locked_->Write([&] { return clients_.FlushList(metadata); });
}

Status RunFolder::SaveEvaluation(const EvaluationRecord& record) const {
  return locked_->Write(
      [&] { return File::Append(Pinned(kEvaluationsFile), AsBytes(ToJson(record))); });
}

Status RunFolder::SaveSummary(const RunSummary& summary) const {
  return locked_->Write([&] { return File::Replace(Pinned(kSummaryFile), ToJson(summary)); });
}

Status RunFolder::KeepModel(uint64_t round) const {
  return locked_->Write([&]() -> Status {
    FEDAGG_TRY(File::CreateFolder(Pinned(kSavedFolder)));
    return File::ReplaceWithCopy(KeptModelPath(locked_->pinned_path(), round),
                                 checkpoints_.ModelOf(round));
  });
}

bool RunFolder::IsFinished() const {
  const auto text = File::ReadAll(checkpoints_.folder() / kFinishedFile, 32);
  return text.ok() && *text == fmt::format("{}\n", newest_.run_state.round);
}

Status RunFolder::MarkFinished() const {
  if (!has_checkpoint_) return {};
  return locked_->Write([this] {
    return File::Replace(checkpoints_.folder() / kFinishedFile,
                         fmt::format("{}\n", newest_.run_state.round));
  });
}

void RunFolder::Unlock() {
  if (!locked_) return;
  unlink(Pinned(kControlFile).c_str());
  locked_->Unlock();
  locked_.reset();
}

// Moves the lines of rounds.jsonl that the checkpoint does not cover to rounds.undone.jsonl. The
// run will repeat those attempts.
Status RunFolder::RewindRecords() {
  const fs::path path = Pinned(kRoundsFile);
  const uint64_t covered = std::exchange(newest_.records, 0);
  std::error_code absent;
  if (fs::file_size(path, absent) == 0 || absent) return {};
  const MappedFile file = FEDAGG_TRY(MappedFile::Open(path));
  const std::string_view text = AsText(file.bytes());
  size_t end = 0;
  for (; newest_.records < covered && end < text.size(); ++newest_.records) {
    end = std::min(text.find('\n', end), text.size() - 1) + 1;
  }
  const auto as_lines = [](std::string_view lines) {
    return fmt::format("{}{}", lines, lines.empty() || lines.ends_with('\n') ? "" : "\n");
  };
  if (end < text.size()) {
    FEDAGG_TRY(File::Append(Pinned(kUndoneFile), AsBytes(as_lines(text.substr(end)))));
  } else if (text.ends_with('\n')) {
    return {};
  }
  return File::Replace(path, as_lines(text.substr(0, end)));
}

// The user's models are copies and not hard links, so that writing to them cannot damage a
// checkpoint.
Status RunFolder::CopyModels() {
  if (const uint64_t round = newest_.run_state.round; published_round_ != round) {
    FEDAGG_TRY(File::ReplaceWithCopy(Pinned(kModelFile), checkpoints_.ModelOf(round)));
    if (const std::string& name = newest_.model_file.second_name; !name.empty()) {
      FEDAGG_TRY(File::ReplaceWithLink(Pinned(name), Pinned(kModelFile)));
    }
    published_round_ = round;
  }
  const auto& best = newest_.run_state.early_stopping.best;
  // The user may have removed the best checkpoint, to free disk space.
  if (!best || published_best_ == best->round || !Exists(checkpoints_.ModelOf(best->round)))
    return {};
  FEDAGG_TRY(File::ReplaceWithCopy(Pinned(kBestModelFile), checkpoints_.ModelOf(best->round)));
  published_best_ = best->round;
  return {};
}

}  // namespace fedagg

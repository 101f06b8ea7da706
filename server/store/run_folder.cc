#include "server/store/run_folder.h"

#include <unistd.h>

#include "core/crypto/hash.h"
#include "core/text/text.h"
#include "server/store/disclosure_files.h"

namespace fedagg {
namespace {

namespace fs = std::filesystem;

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
      clients_(Pinned(kCheckpointsFolder) / kRetiredFile, Pinned(kClientsFile)),
      audit_(locked_->pinned_path()) {}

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
  has_checkpoint_ = false;
  newest_ = {.settings = std::move(settings), .seed = seed, .model_file = std::move(model_file)};
}

void RunFolder::SetPlan(const Settings& settings, const FlowerAppRecord& app) {
  for (const auto& [flag, value] : settings) newest_.settings[flag] = value;
  newest_.flower_app = app;
}

Status RunFolder::SavePlan(const Settings& settings) {
  return WriteInOrder([&] {
    return audit_.Append({.kind = AuditEntry::Kind::kPlan, .configuration = {settings}});
  });
}

Result<Disclosures> RunFolder::LoadDisclosures() {
  StoredDisclosures stored = FEDAGG_TRY(ReadDisclosures(path_, newest_.run_state.round));
  if (stored.releases < newest_.releases) {
    return Fail("{} has {}, but the checkpoint was made after {}, so the privacy spent is unknown",
                (path_ / kLedgerFile).string(), Pluralize(stored.releases, "line"),
                newest_.releases);
  }
  newest_.releases = stored.releases;
  return std::move(stored.disclosures);
}

Status RunFolder::RecordStart(RecordedConfiguration configuration) {
  return WriteInOrder([&]() -> Status {
    AuditEntry start = FEDAGG_TRY(EntryWithModel(AuditEntry::Kind::kStart));
    start.configuration = std::move(configuration);
    return audit_.Start(std::move(start));
  });
}

Status RunFolder::SaveRelease(const LedgerEntry& entry) {
  ++newest_.releases;
  return WriteInOrder([&] { return audit_.AppendLine(kLedgerFile, ToJson(entry)); });
}

Status RunFolder::SaveUnmasking(const Unmasking& unmasking) {
  return WriteInOrder([&] { return audit_.AppendLine(kUnmaskedFile, ToJson(unmasking)); });
}

Status RunFolder::Stamp(RoundRecord& record) {
  record.time = UtcNow();
  if (record.failure) return {};
  return WriteInOrder([&]() -> Status {
    record.model_sha256 = FEDAGG_TRY(EntryWithModel(AuditEntry::Kind::kLine)).model_sha256;
    return {};
  });
}

Result<std::string> RunFolder::EndAuditLog() {
  const auto append_end = [this]() -> Status {
    if (!audit_.is_open()) return {};
    return audit_.Append(FEDAGG_TRY(EntryWithModel(AuditEntry::Kind::kEnd)));
  };
  FEDAGG_TRY(WriteInOrder(append_end));
  return audit_.last_hash();
}

Status RunFolder::WriteInOrder(const std::function<Status()>& write) {
  if (first_error_.ok()) first_error_ = locked_->Write(write);
  return first_error_;
}

// The hash is needed only after the evaluation, so another thread computes it meanwhile.
void RunFolder::BeginHashingModel() {
  if (model_sha256_.valid()) return;
  model_sha256_ = std::async(crypto::Sha256OfFile, checkpoints_.ModelOf(newest_.run_state.round));
}

Result<AuditEntry> RunFolder::EntryWithModel(AuditEntry::Kind kind) {
  if (!has_checkpoint_) return AuditEntry{kind};
  BeginHashingModel();
  std::string hash = FEDAGG_TRY(Result(model_sha256_.get()));
  return AuditEntry{
      .kind = kind, .round = newest_.run_state.round, .model_sha256 = std::move(hash)};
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
                .flower_app = newest_.flower_app,
                .releases = newest_.releases};
  const Status written = locked_->Write([&]() -> Status {
    FEDAGG_TRY(checkpoints_.Add(next, model, state));
    newest_ = std::move(next);
    model_sha256_ = {};
    has_checkpoint_ = true;
    return {};
  });
  if (!written.ok()) return written.error();
  return newest_.model_digest;
}

Status RunFolder::Publish() {
  return WriteInOrder([this]() -> Status {
    BeginHashingModel();
    checkpoints_.Prune();
    FEDAGG_TRY(CopyModels());
    if (newest_.run_state.round > 0) return {};  // The round's record will have the model's hash.
    return audit_.Append(FEDAGG_TRY(EntryWithModel(AuditEntry::Kind::kModel)));
  });
}

Status RunFolder::SaveRound(const RoundRecord& record, CoordinatorState run_state,
                            const RunMetadata& metadata) {
  return WriteInOrder([&] { return WriteRound(record, std::move(run_state), metadata); });
}

Status RunFolder::WriteRound(const RoundRecord& record, CoordinatorState run_state,
                             const RunMetadata& metadata) {
  FEDAGG_CHECK(has_checkpoint_ && run_state.round == newest_.run_state.round);
  FEDAGG_TRY(audit_.AppendLine(kRoundsFile, ToJson(record, metadata),
                               {.round = record.round, .model_sha256 = record.model_sha256}));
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

Status RunFolder::SaveEvaluation(const EvaluationRecord& record) {
  return WriteInOrder([&] { return audit_.AppendLine(kEvaluationsFile, ToJson(record)); });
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
  model_sha256_ = {};  // This waits for the thread that reads through the pinned path.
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

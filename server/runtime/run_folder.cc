#include "server/runtime/run_folder.h"

#include <unistd.h>

#include "core/tensor/digest.h"

namespace fedagg {
namespace {

namespace fs = std::filesystem;

constexpr const char* kModel = "model.safetensors";
constexpr const char* kBest = "best.safetensors";
constexpr const char* kUndone = "rounds.undone.jsonl";
constexpr const char* kKept = "saved";
constexpr const char* kCheckpoints = "checkpoints";
constexpr const char* kFinished = "finished";

// Of the top folder only our own are removed, since the user may be writing other files there.
void RemovePartialFiles(const fs::path& folder, bool all) {
  std::error_code error;
  for (fs::directory_iterator file(folder, error), end; !error && file != end;
       file.increment(error)) {
    const std::string name = file->path().filename();
    const size_t mark = name.find(kPartialMark);
    bool ours = all;
    for (const char* own :
         {kModel, kBest, kRoundsFile, kClientsFile, kSummaryFile, kControlFile, "spill"}) {
      ours |= name.substr(0, mark) == own;
    }
    if (ours && mark != std::string::npos) unlink(file->path().c_str());
  }
}

}  // namespace

RunFolder::RunFolder(fs::path path, File lock, size_t keep)
    : path_(std::move(path)), lock_(std::move(lock)), checkpoints_(path_ / kCheckpoints, keep) {}

Result<RunFolder> RunFolder::Open(const fs::path& path, size_t keep) {
  FEDAGG_TRY(File::CreateFolder(path));
  if (access(path.c_str(), W_OK) != 0) {
    return Fail("cannot write to {}: {}", path.string(), ErrnoText());
  }
  File lock = FEDAGG_TRY(File::LockFolder(path));
  RemovePartialFiles(path, false);
  RemovePartialFiles(path / kCheckpoints, true);
  RemovePartialFiles(path / kKept, true);
  return RunFolder(path, std::move(lock), keep);
}

Result<std::optional<Checkpoint>> RunFolder::Load() const {
  std::optional<Checkpoint> newest = FEDAGG_TRY(checkpoints_.LoadNewest());
  for (const char* name : {kModel, kBest, kRoundsFile, kClientsFile}) {
    if (newest || !Exists(path_ / name)) continue;
    return Fail("{} already holds {}, but no checkpoint to resume from: choose another --out",
                path_.string(), name);
  }
  return newest;
}

void RunFolder::Begin(Settings settings, uint64_t seed, Publication publication) {
  newest_ = {.settings = std::move(settings), .seed = seed, .publication = std::move(publication)};
}

Status RunFolder::Resume(const Manifest& manifest, const RunFacts& facts) {
  newest_ = manifest;
  has_checkpoint_ = true;
  FEDAGG_TRY(checkpoints_.Rewind(manifest.progress.round));
  FEDAGG_TRY(RewindRecords());
  if (!manifest.progress.standing.best) unlink((path_ / kBest).c_str());
  FEDAGG_TRY(Publish());
  return Exists(path_ / kClientsFile) && IsFinished() ? Status()
                                                      : SaveFleet(manifest.progress.fleet, facts);
}

Status RunFolder::Commit(const Model& model, uint64_t digest, const TensorViews* state,
                         Progress progress, std::vector<size_t> buffers) {
  FEDAGG_TRY(records_);
  Manifest next{newest_.settings,   newest_.seed,       digest,
                std::nullopt,       newest_.records,    std::move(progress),
                std::move(buffers), newest_.publication};
  if (state != nullptr) next.state_digest = Digest(*state);
  FEDAGG_TRY(checkpoints_.Add(next, model, state));
  newest_ = std::move(next);
  has_checkpoint_ = true;
  // The round is committed now, so it must not be recorded as failed.
  records_ = Publish();
  checkpoints_.Prune();
  return records_;
}

Status RunFolder::SaveRound(const RoundRecord& record, Progress progress, const RunFacts& facts) {
  if (records_.ok()) records_ = Record(record, std::move(progress), facts);
  return records_;
}

Status RunFolder::Record(const RoundRecord& record, Progress progress, const RunFacts& facts) {
  FEDAGG_CHECK(has_checkpoint_ && progress.round == newest_.progress.round);
  FEDAGG_TRY(File::Append(path_ / kRoundsFile, AsBytes(ToJson(record, facts))));
  ++newest_.records;
  newest_.progress = std::move(progress);
  FEDAGG_TRY(checkpoints_.Amend(newest_));
  const auto& best = newest_.progress.standing.best;
  return best && best->round == record.round ? Publish() : Status();
}

Status RunFolder::SaveFleet(const FleetRecord& record, const RunFacts& facts) const {
  // Without a checkpoint, the file would only keep the next start out of the folder.
  return has_checkpoint_ ? File::Replace(path_ / kClientsFile, ToJson(record, facts)) : Status();
}

Status RunFolder::SaveEvaluation(const PollRecord& record) const {
  return File::Append(path_ / kEvaluationsFile, AsBytes(ToJson(record)));
}

Status RunFolder::SaveSummary(const RunSummary& summary) const {
  return File::Replace(path_ / kSummaryFile, ToJson(summary));
}

fs::path RunFolder::KeptModelOf(uint64_t round) const {
  return path_ / kKept / fmt::format("{:06}.safetensors", round);
}

Status RunFolder::KeepModel(uint64_t round) const {
  FEDAGG_TRY(File::CreateFolder(path_ / kKept));
  return File::ReplaceWithLink(KeptModelOf(round), ModelOf(round));
}

bool RunFolder::IsFinished() const {
  const auto text = File::ReadAll(checkpoints_.folder() / kFinished, 32);
  return text.ok() && *text == fmt::format("{}\n", newest_.progress.round);
}

Status RunFolder::MarkFinished() const {
  if (!has_checkpoint_) return {};
  return File::Replace(checkpoints_.folder() / kFinished,
                       fmt::format("{}\n", newest_.progress.round));
}

// Lines that the checkpoint does not account for are of work that will be done again.
Status RunFolder::RewindRecords() {
  const fs::path path = path_ / kRoundsFile;
  const uint64_t accounted = std::exchange(newest_.records, 0);
  std::error_code absent;
  if (fs::file_size(path, absent) == 0 || absent) return {};
  const MappedFile file = FEDAGG_TRY(MappedFile::Open(path));
  const std::string_view text = AsText(file.bytes());
  size_t end = 0;
  for (; newest_.records < accounted && end < text.size(); ++newest_.records) {
    end = std::min(text.find('\n', end), text.size() - 1) + 1;
  }
  const auto as_lines = [](std::string_view lines) {
    return fmt::format("{}{}", lines, lines.empty() || lines.ends_with('\n') ? "" : "\n");
  };
  if (end < text.size()) {
    FEDAGG_TRY(File::Append(path_ / kUndone, AsBytes(as_lines(text.substr(end)))));
  } else if (text.ends_with('\n')) {
    return {};
  }
  return File::Replace(path, as_lines(text.substr(0, end)));
}

Status RunFolder::Publish() const {
  FEDAGG_TRY(File::ReplaceWithLink(path_ / kModel, ModelOf(newest_.progress.round)));
  if (const std::string& name = newest_.publication.second_name; !name.empty()) {
    FEDAGG_TRY(File::ReplaceWithLink(path_ / name, ModelOf(newest_.progress.round)));
  }
  const auto& best = newest_.progress.standing.best;
  if (!best || !Exists(ModelOf(best->round))) return {};  // The user may have made room.
  return File::ReplaceWithLink(path_ / kBest, ModelOf(best->round));
}

}  // namespace fedagg

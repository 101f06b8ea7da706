#include "server/store/verify.h"

#include <algorithm>

#include "core/crypto/hash.h"
#include "core/io/file.h"
#include "core/text/text.h"
#include "server/store/audit_replay.h"
#include "server/store/checkpoints.h"
#include "server/store/line_file.h"
#include "server/store/run_files.h"

namespace fedagg {
namespace {

namespace fs = std::filesystem;

std::string HashOfLine(std::string_view line) { return crypto::Sha256(line, "\n"); }

class Verifier {
 public:
  explicit Verifier(fs::path folder)
      : folder_(std::move(folder)),
        manifest_(Checkpoints(folder_ / kCheckpointsFolder, 0).ReadNewestManifest()) {}

  Result<Verified> Run(const std::optional<std::string>& last_hash) {
    FEDAGG_TRY(ReadLog());
    for (const char* file : kAuditedFiles) FEDAGG_TRY(CheckLines(file));
    FEDAGG_TRY(CheckUndoneLines());
    FEDAGG_TRY(CheckLogIsWhole(last_hash));
    for (const fs::path& file : ListNumberedModels(folder_)) FEDAGG_TRY(CheckNumberedModel(file));
    if (!manifest_) verified_.remarks.emplace_back("the folder has no checkpoint");
    FEDAGG_TRY(CheckCopiesOfModels());
    if (const uint64_t earlier = log_.first.lines[kRoundsFile]; earlier > 0) {
      verified_.remarks.push_back(fmt::format(
          "the log began on {}, after {}; it shows only that those have not changed since",
          log_.first.time, Pluralize(earlier, "record")));
    }
    if (!has_ended()) {
      verified_.remarks.emplace_back(
          "the log has no end: the server is running, or did not stop cleanly");
    }
    verified_.starts = log_.starts;
    verified_.last_hash = log_.last.hash;
    return verified_;
  }

  Status CheckDisclosures() {
    FEDAGG_TRY(ReadLog());
    FEDAGG_TRY(CheckLines(kLedgerFile));
    return CheckLines(kUnmaskedFile);
  }

 private:
  bool has_ended() const { return log_.last.kind == AuditEntry::Kind::kEnd; }
  std::string PathOf(const fs::path& file) const { return folder_ / file; }

  Status ReadLog() {
    const auto add = [&](std::string_view line) -> Status {
      return log_.Add(FEDAGG_TRY(ParseAuditEntry(line)));
    };
    const bool is_cut = FEDAGG_TRY(ForEachLine(PathOf(kAuditFile), add));
    if (is_cut && has_ended()) return Fail("{}: text follows its last entry", PathOf(kAuditFile));
    if (log_.starts > 0) return {};
    return Fail("{} is missing or empty. A run of release 0.1.0 has none until it is resumed",
                PathOf(kAuditFile));
  }

  Status CheckLine(const char* file, size_t index, std::string_view line) {
    const std::vector<std::string>& announced = log_.lines[file];
    if (index >= announced.size()) return Fail("it was never recorded");
    if (HashOfLine(line) == announced[index]) return {};
    const auto stored = file == std::string_view(kRoundsFile) ? ParseRound(line) : Error();
    if (!stored.ok()) return Fail("it is not as it was written");
    return Fail("this record of round {} is not as it was written", stored->record.round);
  }

  Status CheckLines(const char* file) {
    const uint64_t earlier = log_.first.lines[file];
    crypto::Hasher of_earlier;
    uint64_t count = 0;
    const bool is_cut = FEDAGG_TRY(ForEachLine(PathOf(file), [&](std::string_view line) -> Status {
      if (count++ >= earlier) return CheckLine(file, count - 1 - earlier, line);
      of_earlier.Add(line).Add("\n");
      return {};
    }));
    if (log_.first.earlier.contains(file) && log_.first.earlier[file] != of_earlier.Finish()) {
      return Fail("{}: its first {} changed since the log began", PathOf(file),
                  Pluralize(earlier, "line"));
    }
    const uint64_t expected = earlier + log_.lines[file].size();
    const bool was_in_checkpoint =
        manifest_ && ((file == std::string_view(kRoundsFile) && count < manifest_->records) ||
                      (file == std::string_view(kLedgerFile) && count < manifest_->releases));
    const bool was_interrupted = count + 1 == expected && log_.EndsWithLineOf(file);
    if (was_in_checkpoint || ((count < expected || is_cut) && !was_interrupted)) {
      return Fail("{}, line {}: it is {}", PathOf(file), count + 1,
                  is_cut ? "incomplete" : "missing");
    }
    verified_.records += count;
    return {};
  }

  Status CheckUndoneLines() {
    std::set<std::string> found;
    FEDAGG_TRY(ForEachLine(PathOf(kUndoneFile), [&](std::string_view line) {
      found.insert(HashOfLine(line));
      return Status();
    }));
    if (found.size() > log_.undone.size()) {
      verified_.remarks.push_back(fmt::format("the log does not cover all of {}", kUndoneFile));
    }
    if (std::ranges::all_of(log_.undone, [&](const auto& hash) { return found.contains(hash); })) {
      return {};
    }
    return Fail("{}: a record that a start has set aside is missing or changed",
                PathOf(kUndoneFile));
  }

  // Without a hash from elsewhere, this finds only a log that was shortened carelessly.
  Status CheckLogIsWhole(const std::optional<std::string>& last_hash) const {
    if (last_hash && *last_hash != log_.last.hash) {
      return Fail("{} {}", PathOf(kAuditFile),
                  log_.hashes.contains(*last_hash) ? "has that hash, but goes on after it"
                                                   : "does not have that hash");
    }
    const auto text = File::ReadAll(PathOf(kSummaryFile), size_t{64} << 20);
    const auto summary = text.ok() ? ParseSummary(*text) : text.error();
    if (summary.ok() && !summary->record_hash.empty() &&
        !log_.hashes.contains(summary->record_hash)) {
      return Fail("{} does not have the last hash that is in {}", PathOf(kAuditFile), kSummaryFile);
    }
    return {};
  }

  Result<std::string> HashOfModel(const fs::path& file) {
    ++verified_.models;
    if (!IsRegularFile(PathOf(file))) return Fail("{} is missing", PathOf(file));
    return crypto::Sha256OfFile(PathOf(file));
  }

  bool IsEarlierFile(const fs::path& file, const std::string& hash) const {
    const auto entry = log_.first.earlier.find(file);
    return entry != log_.first.earlier.end() && entry->second == hash;
  }

  Error ChangedModel(const fs::path& file) const {
    return Fail("{} is not the model that was written", PathOf(file));
  }

  // A model is recorded only after its evaluation, so a crash leaves a checkpoint that is newer
  // than the log. If it has no manifest either, it was never committed.
  Status CheckUnrecordedCheckpoint(const fs::path& file, uint64_t round) {
    if (!manifest_ || manifest_->run_state.round < round) {
      verified_.remarks.push_back(fmt::format("{} is not a part of the run", file.string()));
      return {};
    }
    if (has_ended()) return ChangedModel(file);
    unrecorded_model_ = FEDAGG_TRY(HashOfModel(file));
    verified_.remarks.push_back(fmt::format("the model of round {} has no record yet", round));
    return {};
  }

  // A checkpoint must be its round's latest model. A saved model may be of a round that was undone.
  Status CheckNumberedModel(const fs::path& file) {
    const std::string name = file.filename();
    const uint64_t round = ParseNumber<uint64_t>(name.substr(0, name.find('.'))).value_or(0);
    const bool is_checkpoint = file.parent_path() == kCheckpointsFolder;
    if (is_checkpoint && log_.models.lower_bound(round) == log_.models.end()) {
      return CheckUnrecordedCheckpoint(file, round);
    }
    const std::string hash = FEDAGG_TRY(HashOfModel(file));
    const bool is_known =
        is_checkpoint && log_.models.contains(round)
            ? log_.models[round] == hash
            : log_.all_models.contains({round, hash}) || IsEarlierFile(file, hash);
    return is_known ? Status() : ChangedModel(file);
  }

  // Until the log has ended, a copy may still be of an older round.
  Status CheckCopy(const std::string& file, std::optional<uint64_t> round) {
    const std::string hash = FEDAGG_TRY(HashOfModel(file));
    if (has_ended() && round && log_.models.contains(*round)) {
      return log_.models[*round] == hash ? Status() : ChangedModel(file);
    }
    const auto is_same = [&](const auto& recorded) { return recorded.second == hash; };
    const bool is_known = hash == unrecorded_model_ ||
                          std::ranges::any_of(log_.all_models, is_same) ||
                          std::ranges::any_of(log_.first.earlier, is_same);
    return is_known ? Status() : ChangedModel(file);
  }

  Status CheckCopiesOfModels() {
    if (log_.models.empty()) return {};
    const uint64_t newest = log_.models.rbegin()->first;
    FEDAGG_TRY(CheckCopy(kModelFile, newest));
    if (manifest_ && !manifest_->model_file.second_name.empty()) {
      FEDAGG_TRY(CheckCopy(manifest_->model_file.second_name, newest));
    }
    const std::optional<uint64_t> best = FEDAGG_TRY(BestRound());
    if (Exists(PathOf(kBestModelFile))) {
      return has_ended() && !best ? ChangedModel(kBestModelFile) : CheckCopy(kBestModelFile, best);
    }
    if (best) verified_.remarks.push_back(fmt::format("{} is not there", kBestModelFile));
    return {};
  }

  // This comes from the last record, because the log does not cover the manifests.
  Result<std::optional<uint64_t>> BestRound() const {
    std::string last_line;
    FEDAGG_TRY(ForEachLine(PathOf(kRoundsFile), [&](std::string_view line) {
      last_line = line;
      return Status();
    }));
    const auto stored = ParseRound(last_line);
    if (!stored.ok() || !stored->record.best) return std::nullopt;
    return stored->record.best->round;
  }

  const fs::path folder_;
  const std::optional<Manifest> manifest_;
  AuditReplay log_;
  // The hash of a model that is newer than the log, if there is one.
  std::string unrecorded_model_;
  Verified verified_;
};

}  // namespace

Result<Verified> VerifyRunFolder(const fs::path& folder,
                                 const std::optional<std::string>& last_hash) {
  Result<Verified> verified = Verifier(folder).Run(last_hash);
  if (verified.ok() || !Exists(folder / kControlFile)) return verified;
  return Fail("{}; if a server is writing to this folder, try again", verified.error().message);
}

// A server that died within its first write has left no whole entry.
Status VerifyDisclosures(const fs::path& folder) {
  bool has_lines = false;
  for (const char* file : {kAuditFile, kLedgerFile, kUnmaskedFile}) {
    FEDAGG_TRY(ForEachLine(folder / file, [&](std::string_view) {
      has_lines = true;
      return Status();
    }));
  }
  return has_lines ? Verifier(folder).CheckDisclosures() : Status();
}

}  // namespace fedagg

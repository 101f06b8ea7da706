#pragma once

#include <array>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "server/store/file_names.h"
#include "server/store/manifest.h"

namespace fedagg {

// The files whose lines the audit log covers.
inline constexpr auto kAuditedFiles =
    std::to_array<const char*>({kRoundsFile, kEvaluationsFile, kLedgerFile, kUnmaskedFile});

// Every setting of a server, by the name of its flag. An entry of a KEY=VALUE flag is FLAG.KEY.
struct RecordedConfiguration {
  Settings given;
  Settings defaults;  // Of the flags that were not given, in the words of the help.
};

// One line of audit.jsonl. docs/run-folder.md describes the kinds and their fields.
struct AuditEntry {
  enum class Kind { kStart, kPlan, kModel, kLine, kEnd };

  static constexpr auto kKindNames =
      std::to_array<std::string_view>({"start", "plan", "model", "line", "end"});

  Kind kind = Kind::kLine;
  std::string time;

  std::string program;
  RecordedConfiguration configuration;
  std::map<std::string, uint64_t> lines;  // How many lines each audited file has at a start.
  // The SHA-256 of the lines and the models that were in the folder before the first entry.
  std::map<std::string, std::string> earlier;

  std::string file;
  std::string line_sha256;

  std::optional<uint64_t> round;
  std::string model_sha256;

  std::string previous;  // The hash of the entry before. Empty for the first entry.
  std::string hash;
};

// Fails if the line is damaged, or does not match its own hash.
Result<AuditEntry> ParseAuditEntry(std::string_view line);

// Appends to a run's audit.jsonl, in which each entry has the hash of the one before. Nothing is
// ever taken out of that file, even when a run goes back to an older checkpoint.
class AuditLog {
 public:
  explicit AuditLog(std::filesystem::path folder) : folder_(std::move(folder)) {}

  // Call it before any other write. It fills in what `start` says about the folder's files.
  Status Start(AuditEntry start);

  // Fills in the entry's time and hashes.
  Status Append(AuditEntry entry);

  // Appends `entry` with the hash of `line`, and then `line` to the audited `file`. So a crash may
  // leave an entry without its line, but never a line without its entry.
  Status AppendLine(const char* file, std::string_view line, AuditEntry entry = {});

  const std::string& last_hash() const { return last_hash_; }
  // Whether this object has written a start, and no end since.
  bool is_open() const { return is_open_; }

 private:
  Result<std::map<std::string, std::string>> HashEarlierFiles() const;

  std::filesystem::path folder_;
  std::string last_hash_;
  bool is_open_ = false;
};

// The paths, relative to the run folder, of the models in its checkpoints and in `saved`.
std::vector<std::filesystem::path> ListNumberedModels(const std::filesystem::path& folder);

// The time now, such as "2027-01-04T20:15:03.120Z".
std::string UtcNow();

}  // namespace fedagg

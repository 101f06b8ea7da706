#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "server/store/audit_log.h"

namespace fedagg {

// What a run folder must hold, according to the entries of its audit log.
struct AuditReplay {
  // Takes the entries in order. Fails if an entry cannot follow those before it.
  Status Add(AuditEntry entry);

  // Whether the last entry announces a line of this file. After a crash, that line may be missing.
  bool EndsWithLineOf(std::string_view file) const {
    return last.kind == AuditEntry::Kind::kLine && last.file == file;
  }

  AuditEntry first;  // Its `lines` and `earlier` describe what was there before the log.
  AuditEntry last;
  size_t starts = 0;
  std::set<std::string> hashes;  // Of the entries.

  // For each audited file, the hash of each line that was written since the first entry.
  std::map<std::string, std::vector<std::string>> lines;
  std::vector<std::string> undone;  // Of the lines that a start has moved to rounds.undone.jsonl.

  std::map<uint64_t, std::string> models;  // By round.
  // These include the models of rounds that were undone.
  std::set<std::pair<uint64_t, std::string>> all_models;

 private:
  Status Rewind(const AuditEntry& start);
};

}  // namespace fedagg

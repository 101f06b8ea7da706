#include "server/store/audit_replay.h"

#include <algorithm>

namespace fedagg {

using Kind = AuditEntry::Kind;

Status AuditReplay::Add(AuditEntry entry) {
  if (entry.previous != last.hash) return Fail("an entry before it was changed or removed");
  if (starts == 0 && entry.kind != Kind::kStart) return Fail("the first entry is not a start");
  if (entry.kind == Kind::kStart) {
    if (starts++ == 0) first = entry;
    FEDAGG_TRY(Rewind(entry));
  }
  if (entry.kind == Kind::kLine) {
    if (std::ranges::count(kAuditedFiles, entry.file) == 0) return Fail("its file is unknown");
    lines[entry.file].push_back(entry.line_sha256);
  }
  if (entry.round && !entry.model_sha256.empty()) {
    if (models.try_emplace(*entry.round, entry.model_sha256).first->second != entry.model_sha256) {
      return Fail("the model of round {} had changed since it was recorded", *entry.round);
    }
    all_models.emplace(*entry.round, entry.model_sha256);
  }
  hashes.insert(entry.hash);
  last = std::move(entry);
  return {};
}

// A start may find fewer lines than were announced, for two reasons. The last server died before it
// wrote its last line. Or this server resumes from a checkpoint that does not cover some records.
Status AuditReplay::Rewind(const AuditEntry& start) {
  models.erase(start.round ? models.upper_bound(*start.round) : models.begin(), models.end());
  for (const std::string file : kAuditedFiles) {
    // The file had `earlier` lines before the log began, and the log has `announced` more. This
    // start has `found` lines in all, so `kept` of the announced lines are still there.
    std::vector<std::string>& announced = lines[file];
    const uint64_t earlier = first.lines[file];
    const uint64_t found = start.lines.contains(file) ? start.lines.at(file) : 0;
    if (found > earlier && found - earlier > announced.size()) {
      return Fail("at this start, {} had lines that were never recorded", file);
    }
    const size_t kept = found - std::min(found, earlier);
    if (kept < announced.size() && EndsWithLineOf(file)) announced.pop_back();
    if (file != kRoundsFile && (kept < announced.size() || found < earlier)) {
      return Fail("at this start, {} had lost lines", file);
    }
    undone.insert(undone.end(), announced.begin() + static_cast<ptrdiff_t>(kept), announced.end());
    announced.resize(kept);
    if (found >= earlier) continue;
    // The run has gone back to before its log began, so the hash of those lines no longer applies.
    first.lines[file] = found;
    first.earlier.erase(file);
  }
  return {};
}

}  // namespace fedagg

#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "core/base/result.h"
#include "server/coordinator/disclosures.h"

// The lines of privacy.jsonl and unmasked.jsonl.
namespace fedagg {

std::string ToJson(const LedgerEntry& entry);
std::string ToJson(const Unmasking& unmasking);

Result<LedgerEntry> ParseLedgerEntry(std::string_view line);
Result<Unmasking> ParseUnmasking(std::string_view line);

struct StoredDisclosures {
  Disclosures disclosures;
  uint64_t releases = 0;
  std::optional<LedgerEntry> last_release;
};

// Keeps only the unmaskings of the rounds after `round`. Fails at a damaged line, because to skip
// it would give budget back. A part of a line at the end is skipped: nothing follows an unfinished
// write.
Result<StoredDisclosures> ReadDisclosures(const std::filesystem::path& folder, uint64_t round);

}  // namespace fedagg

#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "core/base/result.h"

namespace fedagg {

struct Verified {
  size_t starts = 0;
  size_t records = 0;  // Lines of the audited files.
  size_t models = 0;
  std::string last_hash;
  std::vector<std::string> remarks;  // About what the audit log does not cover.
};

// Checks a run folder against its audit log, and changes no file. The error names the first record
// or model that is not as it was written. If `last_hash` is given, the log must end with that hash.
Result<Verified> VerifyRunFolder(const std::filesystem::path& folder,
                                 const std::optional<std::string>& last_hash = std::nullopt);

// Checks only the privacy ledger and the unmasked groups. A folder that has no log yet passes.
Status VerifyDisclosures(const std::filesystem::path& folder);

}  // namespace fedagg

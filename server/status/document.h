#pragma once

#include <filesystem>
#include <string>

#include "server/observe/live_status.h"
#include "server/status/history.h"

// The status document: the JSON that the page, the table and users' scripts all read.
// docs/monitoring.md describes it.
namespace fedagg {

// The replies to commands carry the same version.
inline constexpr uint64_t kStatusVersion = 1;

// The status of a running server. It lists the attempts whose index is `from` or higher, and
// the points that those attempts added to the clients' curves.
std::string LiveStatusJson(const LiveStatus& live, const RoundHistory& history, size_t from);

// The status of a run folder for which no server answers. `history` must follow the folder's
// rounds.jsonl. This call makes it read the new lines.
Result<std::string> FolderStatus(const std::filesystem::path& folder, RoundHistory& history);

}  // namespace fedagg

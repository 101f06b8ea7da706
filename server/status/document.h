#pragma once

#include <filesystem>
#include <string>

#include "server/observe/live_status.h"
#include "server/status/history.h"

// The JSON that the page, the table and scripts all read. docs/monitoring.md describes it.
namespace fedagg {

inline constexpr uint64_t kStatusVersion = 1;

// With the attempts from index `from` on.
std::string LiveStatusJson(const LiveStatus& outlook, const History& history, size_t from);

// Of a folder for which no server answers. `history` is of its rounds, and is caught up here.
Result<std::string> FolderStatus(const std::filesystem::path& folder, History& history);

}  // namespace fedagg

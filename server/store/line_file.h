#pragma once

#include <filesystem>
#include <functional>
#include <string_view>

#include "core/base/result.h"

// Files to which a server only appends whole lines. A missing file has no lines.
namespace fedagg {

// Calls `visit` with each line, without its newline. An error of `visit` gets the file's name and
// the line's number. Returns whether the file ends in a part of a line, which is not visited.
Result<bool> ForEachLine(const std::filesystem::path& path,
                         const std::function<Status(std::string_view line)>& visit);

// Removes the part of a line that a crash has left at the end, and returns the number of lines.
Result<uint64_t> KeepWholeLines(const std::filesystem::path& path);

}  // namespace fedagg

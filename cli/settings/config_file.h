#pragma once

#include <filesystem>
#include <span>

#include "cli/flags.h"

namespace fedagg::cli {

inline constexpr size_t kMaxConfigBytes = size_t{1} << 20;

// Sets flags from a YAML map whose keys are their names. Errors give the file and the line.
Status ApplyConfigFile(const std::filesystem::path& path, std::span<const Flag> flags);

// Like ApplyConfigFile, for a file that has been read already.
Status ApplyConfig(std::string_view bytes, const std::filesystem::path& path,
                   std::span<const Flag> flags);

}  // namespace fedagg::cli

#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "core/base/result.h"

namespace fedagg {

// Reads a file of at most `limit` bytes, and decodes it with DecodeText. Errors name the file.
Result<std::string> ReadText(const std::filesystem::path& path, size_t limit);

// Returns the text of a file, without the spaces and line ends around it. Fails if nothing is left.
Result<std::string> ReadSecret(std::string_view path);

}  // namespace fedagg

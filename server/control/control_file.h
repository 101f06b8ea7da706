#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "core/base/result.h"

namespace fedagg::http {

// A file in the run folder that tells programs on the same machine how to reach the folder's
// server. Only the file's owner can read it.
struct ControlFile {
  // Returns nothing if the folder has no control file, or if the file was copied here with the
  // folder.
  static Result<std::optional<ControlFile>> Read(const std::filesystem::path& folder);

  Status Write(const std::filesystem::path& folder) const;

  std::string url;
  std::string token;  // Valid only until that server ends.
};

// These fail for a token that is short enough to guess, or that an HTTP header cannot carry.
Result<std::string> ParseAdminToken(std::string_view text);
Result<std::string> ReadAdminToken(std::string_view path);

}  // namespace fedagg::http

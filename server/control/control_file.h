#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "core/base/result.h"

namespace fedagg::http {

// How a program on the same machine reaches the server of a run folder. Only its owner can read it.
struct ControlFile {
  // Nothing if there is none, or it was copied here with the folder.
  static Result<std::optional<ControlFile>> Read(const std::filesystem::path& folder);

  Status Write(const std::filesystem::path& folder) const;

  std::string url;
  std::string token;  // Worthless once that server has ended.
};

// Fails for one that is short enough to guess, or that no header can carry.
Result<std::string> ParseAdminToken(std::string_view text);
Result<std::string> ReadAdminToken(std::string_view path);

}  // namespace fedagg::http

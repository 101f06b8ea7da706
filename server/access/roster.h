#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <string_view>

#include "core/base/result.h"

namespace fedagg {

// A credential, less its secret.
struct Fingerprint {
  enum class Kind { kToken, kCertificate };

  Kind kind;
  std::string sha256;  // In lower-case hexadecimal.

  auto operator<=>(const Fingerprint&) const = default;
};

// Who may join, and under which name. docs/security.md gives the file's format.
using Roster = std::map<Fingerprint, std::string>;

Result<std::string> ReadRosterText(const std::filesystem::path& path);

// No error quotes the text, into which someone may have pasted a token.
Result<Roster> ParseRoster(std::string_view text);

// Of `before`, the text of a valid roster, it keeps the comments and the lines that still hold.
std::string ToText(Roster roster, std::string_view before = "");

}  // namespace fedagg

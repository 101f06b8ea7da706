#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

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

inline constexpr size_t kMaxRosterBytes = size_t{32} << 20;

Result<std::string> ReadRosterText(const std::filesystem::path& path);

struct ParsedRoster {
  // What the good lines list. A credential that two lines give different names is left out.
  Roster roster;

  // One for each of the first few bad lines, and one that counts the rest. None quotes the text,
  // into which someone may have pasted a token.
  std::vector<std::string> warnings;

  // Fails if the text seems to be another kind of file, or a roster of another version.
  Status recognised;
};

// Each line stands alone, so that no fault elsewhere can keep a removed credential in force.
ParsedRoster ParseRoster(std::string_view text);

// The text without the lines that give `name`, even bad ones, and without any other line for the
// same credentials. Nothing if no line gives `name`.
std::optional<std::string> WithoutClient(std::string_view text, std::string_view name);

// The lines of `before`, and a line for each entry of `added`. A missing heading is supplied.
std::string ToText(const Roster& added, std::string_view before = "");

}  // namespace fedagg

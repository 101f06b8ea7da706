#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/base/result.h"

namespace fedagg {

// Identifies a credential by its hash, and holds no secret.
struct Fingerprint {
  enum class Kind { kToken, kCertificate, kKey };  // kKey is the public key of a SuperNode.

  Kind kind;
  std::string sha256;  // In lower-case hexadecimal.

  auto operator<=>(const Fingerprint&) const = default;
};

// The kind's word in the roster.
std::string_view NameOf(Fingerprint::Kind kind);

// Maps each credential that may join to its client's name. docs/security.md describes the file's
// format.
using Roster = std::map<Fingerprint, std::string>;

inline constexpr size_t kMaxRosterBytes = size_t{32} << 20;

Result<std::string> ReadRosterText(const std::filesystem::path& path);

struct ParsedRoster {
  // The entries of the valid lines. A credential is left out if two lines give it different names.
  Roster roster;

  // A warning for each of the first few invalid lines, and a warning that counts the rest. No
  // warning quotes the file, because someone may have pasted a token into it.
  std::vector<std::string> warnings;

  // An error if the text seems to be another kind of file, or a roster of another version.
  Status recognised;
};

// Each line is parsed separately, so a mistake in another line cannot keep a removed credential
// valid.
ParsedRoster ParseRoster(std::string_view text);

// Returns the text without the lines for `name`, even invalid ones, and without any other line for
// the same credentials. Returns nothing if no line has that name.
std::optional<std::string> WithoutClient(std::string_view text, std::string_view name);

// Returns the lines of `before`, followed by a line for each entry of `added`. Adds the version
// line if it is missing.
std::string ToText(const Roster& added, std::string_view before = "");

}  // namespace fedagg

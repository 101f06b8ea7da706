#include "server/access/roster.h"

#include <algorithm>
#include <cctype>
#include <set>
#include <tuple>
#include <vector>

#include "core/base/client_name.h"
#include "core/base/file.h"
#include "core/base/text.h"
#include "core/base/unicode.h"

namespace fedagg {
namespace {

using Kind = Fingerprint::Kind;

constexpr size_t kMaxRosterBytes = size_t{32} << 20;
constexpr size_t kDigits = 64;
constexpr std::string_view kHeading = "version 1";

std::string_view NameOf(Kind kind) { return kind == Kind::kToken ? "token" : "certificate"; }

// Removes and returns what precedes the first of `ends`.
std::string_view TakeUntil(std::string_view& text, std::string_view ends) {
  const std::string_view taken = text.substr(0, text.find_first_of(ends));
  text.remove_prefix(std::min(text.size(), taken.size() + 1));
  return taken;
}

// The lines of a roster's file, trimmed.
Result<std::vector<std::string>> LinesOf(std::string_view bytes) {
  const std::string text = FEDAGG_TRY(DecodeText(bytes));
  std::vector<std::string> lines;
  for (const std::string_view line : SplitLines(text)) lines.emplace_back(TrimUnicodeSpaces(line));
  return lines;
}

Status AddEntry(std::string_view line, Roster& roster) {
  const std::string_view kind = TakeUntil(line, " \t");
  FEDAGG_TRY(CheckSpacesArePlain(kind));
  if (kind != NameOf(Kind::kToken) && kind != NameOf(Kind::kCertificate)) {
    return Fail("expected 'token' or 'certificate', a SHA-256 and a name");
  }
  line = Trim(line);
  std::string digits(TakeUntil(line, " \t"));
  FEDAGG_TRY(CheckSpacesArePlain(digits));
  std::erase(digits, ':');  // As OpenSSL prints them.
  for (char& digit : digits) digit = static_cast<char>(std::tolower(static_cast<uint8_t>(digit)));
  if (digits.size() != kDigits ||
      digits.find_first_not_of("0123456789abcdef") != std::string::npos) {
    return Fail("a SHA-256 is {} hexadecimal digits", kDigits);
  }
  const std::string name(TrimUnicodeSpaces(line));
  FEDAGG_TRY(CheckClientName(name));
  const Fingerprint key{kind == NameOf(Kind::kToken) ? Kind::kToken : Kind::kCertificate, digits};
  if (roster.emplace(key, name).first->second == name) return {};
  return Fail("an earlier line gives this {} another name", kind);
}

}  // namespace

Result<std::string> ReadRosterText(const std::filesystem::path& path) {
  return File::ReadAll(path, kMaxRosterBytes);
}

Result<Roster> ParseRoster(std::string_view text) {
  Roster roster;
  bool headed = false;
  const std::vector<std::string> lines = FEDAGG_TRY(LinesOf(text));
  for (size_t number = 0; const std::string& line : lines) {
    ++number;
    if (line.empty() || line.starts_with('#')) continue;
    const Status read = headed ? AddEntry(line, roster) : CheckSpacesArePlain(line);
    if (!read.ok()) return Fail("line {}: {}", number, read.error().message);
    if (!headed && line != kHeading) break;
    headed = true;
  }
  if (!headed) return Fail("a roster starts with the line '{}'", kHeading);
  return roster;
}

std::string ToText(Roster roster, std::string_view before) {
  std::string text;
  const std::vector<std::string> lines = *LinesOf(before.empty() ? kHeading : before);
  for (const std::string& line : lines) {
    if (Roster entry; AddEntry(line, entry).ok()) {
      const auto listed = roster.find(entry.begin()->first);
      if (listed == roster.end() || *listed != *entry.begin()) continue;
      roster.erase(listed);
    }
    text += fmt::format("{}\n", line);
  }
  std::set<std::tuple<std::string_view, Kind, std::string_view>> by_name;
  for (const auto& [key, name] : roster) by_name.emplace(name, key.kind, key.sha256);
  for (const auto& [name, kind, sha256] : by_name) {
    text += fmt::format("{} {} {}\n", NameOf(kind), sha256, name);
  }
  return text;
}

}  // namespace fedagg

#include "server/access/roster.h"

#include <algorithm>
#include <cctype>
#include <set>
#include <tuple>
#include <vector>

#include "core/base/client_name.h"
#include "core/base/file.h"
#include "core/base/text.h"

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

// Trimmed, however the file was saved.
std::vector<std::string_view> LinesOf(std::string_view text) {
  text = WithoutByteOrderMark(text);
  const std::string_view line_end = text.find('\n') == std::string_view::npos ? "\r" : "\n";
  std::vector<std::string_view> lines;
  while (!text.empty()) lines.push_back(Trim(TakeUntil(text, line_end)));
  return lines;
}

Status AddEntry(std::string_view line, Roster& roster) {
  const std::string_view kind = TakeUntil(line, " \t");
  if (kind != NameOf(Kind::kToken) && kind != NameOf(Kind::kCertificate)) {
    return Fail("expected 'token' or 'certificate', a SHA-256 and a name");
  }
  line = Trim(line);
  std::string digits(TakeUntil(line, " \t"));
  std::erase(digits, ':');  // As OpenSSL prints them.
  for (char& digit : digits) digit = static_cast<char>(std::tolower(static_cast<uint8_t>(digit)));
  if (digits.size() != kDigits ||
      digits.find_first_not_of("0123456789abcdef") != std::string::npos) {
    return Fail("a SHA-256 is {} hexadecimal digits", kDigits);
  }
  const std::string name(Trim(line));
  if (!IsUtf8(name)) return Fail("its name is not UTF-8");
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
  for (size_t number = 0; const std::string_view line : LinesOf(text)) {
    ++number;
    if (line.empty() || line.starts_with('#')) continue;
    if (headed) {
      FEDAGG_TRY(AddEntry(line, roster).In(fmt::format("line {}", number)));
    } else if (line == kHeading) {
      headed = true;
    } else {
      break;
    }
  }
  if (!headed) return Fail("a roster starts with the line '{}'", kHeading);
  return roster;
}

std::string ToText(Roster roster, std::string_view before) {
  std::string text;
  for (const std::string_view line : LinesOf(before.empty() ? kHeading : before)) {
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

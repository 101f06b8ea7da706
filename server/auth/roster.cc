#include "server/auth/roster.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <functional>
#include <set>
#include <tuple>
#include <vector>

#include "core/io/file.h"
#include "core/text/text.h"
#include "core/text/unicode.h"
#include "core/text/units.h"
#include "proto/client_name.h"

namespace fedagg {
namespace {

using Kind = Fingerprint::Kind;

constexpr size_t kDigits = 64;
constexpr size_t kMaxWarnings = 10;
constexpr std::string_view kHeading = "version 1";
constexpr auto kKindNames = std::to_array<std::string_view>({"token", "certificate", "key"});
constexpr std::string_view kBlanks = " \t";

// Removes and returns the text before the first character that is in `ends`. That character is
// removed too.
std::string_view TakeUntil(std::string_view& text, std::string_view ends) {
  const std::string_view taken = text.substr(0, text.find_first_of(ends));
  text.remove_prefix(std::min(text.size(), taken.size() + 1));
  return taken;
}

// The text is split into lines before it is decoded, so an invalid byte affects only its own line.
void ForEachLine(std::string_view text, const std::function<void(std::string_view)>& visit) {
  text = WithoutByteOrderMark(text);
  while (!text.empty()) {
    const std::string_view line = text.substr(0, text.find_first_of("\r\n"));
    text.remove_prefix(line.size());
    text.remove_prefix(text.starts_with("\r\n") ? 2 : std::min<size_t>(text.size(), 1));
    visit(line);
  }
}

// Returns the line without its comment and surrounding spaces. A # inside a word or before a digit,
// as in "site #2", is part of a name.
std::string_view ContentOf(std::string_view line) {
  line = TrimUnicodeSpaces(line);
  if (line.starts_with('#')) return {};
  for (size_t at = line.find('#'); at != line.npos; at = line.find('#', at + 1)) {
    const bool is_before_digit =
        at + 1 < line.size() && std::isdigit(static_cast<uint8_t>(line[at + 1])) != 0;
    if (!is_before_digit && kBlanks.find(line[at - 1]) != kBlanks.npos) {
      return TrimUnicodeSpaces(line.substr(0, at));
    }
  }
  return line;
}

bool IsHeading(std::string_view content) { return content.starts_with("version"); }

// The fields of one line. They are not validated until Validate is called.
struct Fields {
  explicit Fields(std::string_view content) : kind(TakeUntil(content, kBlanks)) {
    content = Trim(content);
    digits = LowerCase(TakeUntil(content, kBlanks));
    std::erase(digits, ':');  // OpenSSL prints fingerprints with colons.
    name = TrimUnicodeSpaces(content);
  }

  Result<Fingerprint> Validate() const {
    FEDAGG_TRY(CheckSpacesArePlain(kind));
    const auto* const known = std::ranges::find(kKindNames, kind);
    if (known == kKindNames.end()) {
      return Fail("expected 'token', 'certificate' or 'key', a SHA-256 and a name");
    }
    FEDAGG_TRY(CheckSpacesArePlain(digits));
    if (digits.size() != kDigits || digits.find_first_not_of("0123456789abcdef") != digits.npos) {
      return Fail("a SHA-256 is {} hexadecimal digits", kDigits);
    }
    FEDAGG_TRY(CheckClientName(name));
    return Fingerprint{static_cast<Kind>(known - kKindNames.begin()), digits};
  }

  std::string_view kind;
  std::string digits;
  std::string_view name;
};

class RosterParser {
 public:
  void AddLine(std::string_view line) {
    ++lines_;
    const Status added = Add(ContentOf(line));
    if (added.ok() || ++bad_lines_ > kMaxWarnings) return;
    parsed_.warnings.push_back(
        fmt::format("line {} is skipped: {}", lines_, added.error().message));
  }

  ParsedRoster Finish() && {
    std::vector<std::string>& warnings = parsed_.warnings;
    for (const Fingerprint& key : conflicting_) parsed_.roster.erase(key);
    if (bad_lines_ > kMaxWarnings) {
      warnings.push_back(
          fmt::format("and {}", Pluralize(bad_lines_ - kMaxWarnings, "more bad line")));
    }
    if (has_heading_) return std::move(parsed_);
    const std::string rule = fmt::format("a roster starts with the line '{}'", kHeading);
    if (parsed_.roster.empty() || has_other_version_) {
      parsed_.recognised = Fail("{}{}", rule, warnings.empty() ? "" : "; " + warnings.front());
    }
    warnings.push_back(rule);
    return std::move(parsed_);
  }

 private:
  Status Add(std::string_view content) {
    if (content.empty()) return {};
    if (!IsUtf8(content) || content.find('\0') != content.npos) {
      return Fail("it is not UTF-8: save the file as UTF-8, not as UTF-16 or in a code page");
    }
    if (IsHeading(content)) return AddHeading(content);
    const Fields fields(content);
    const Fingerprint key = FEDAGG_TRY(fields.Validate());
    if (parsed_.roster.emplace(key, fields.name).first->second == fields.name) return {};
    conflicting_.push_back(key);
    return Fail("an earlier line gives this {} another name, so it admits nobody", fields.kind);
  }

  Status AddHeading(std::string_view content) {
    FEDAGG_TRY(CheckSpacesArePlain(content));
    (content == kHeading ? has_heading_ : has_other_version_) = true;
    return content == kHeading ? Status() : Fail("this fedagg knows only '{}'", kHeading);
  }

  ParsedRoster parsed_;
  std::vector<Fingerprint> conflicting_;
  size_t lines_ = 0;
  size_t bad_lines_ = 0;
  bool has_heading_ = false;
  bool has_other_version_ = false;
};

}  // namespace

std::string_view NameOf(Kind kind) { return kKindNames.at(static_cast<size_t>(kind)); }

Result<std::string> ReadRosterText(const std::filesystem::path& path) {
  return File::ReadAll(path, kMaxRosterBytes);
}

ParsedRoster ParseRoster(std::string_view text) {
  RosterParser parser;
  ForEachLine(text, [&](std::string_view line) { parser.AddLine(line); });
  return std::move(parser).Finish();
}

std::optional<std::string> WithoutClient(std::string_view text, std::string_view name) {
  std::set<std::string> revoked;
  ForEachLine(text, [&](std::string_view line) {
    const Fields fields(ContentOf(line));
    if (!name.empty() && fields.name == name) revoked.insert(fields.digits);
  });
  if (revoked.empty()) return std::nullopt;
  std::string rest;
  ForEachLine(text, [&](std::string_view line) {
    const std::string_view content = ContentOf(line);
    if (content.empty() || !revoked.contains(Fields(content).digits)) rest.append(line) += '\n';
  });
  return rest;
}

std::string ToText(const Roster& added, std::string_view before) {
  std::string text;
  bool has_heading = false;
  ForEachLine(before, [&](std::string_view line) {
    has_heading |= IsHeading(ContentOf(line));
    text.append(line) += '\n';
  });
  if (!has_heading) text.insert(0, fmt::format("{}\n", kHeading));
  std::set<std::tuple<std::string_view, Kind, std::string_view>> by_name;
  for (const auto& [key, name] : added) by_name.emplace(name, key.kind, key.sha256);
  for (const auto& [name, kind, sha256] : by_name) {
    text += fmt::format("{} {} {}\n", NameOf(kind), sha256, name);
  }
  return text;
}

}  // namespace fedagg

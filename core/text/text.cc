#include "core/text/text.h"

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <vector>

#include <fmt/core.h>

#include "core/base/check.h"
#include "core/text/code_point.h"

namespace fedagg {
namespace {

bool IsContinuation(char byte) { return (static_cast<uint8_t>(byte) & 0xC0) == 0x80; }

bool IsControl(int32_t code) {
  const bool separator_or_direction =
      (code >= 0x2028 && code <= 0x202E) || (code >= 0x2066 && code <= 0x2069);
  return code < 0x20 || (code >= 0x7F && code <= 0x9F) || separator_or_direction;
}

size_t EditDistance(std::string_view from, std::string_view to) {
  std::vector<size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : from) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j < row.size(); ++j) {
      const size_t replaced = diagonal + (letter == to[j - 1] ? 0 : 1);
      diagonal = row[j];
      row[j] = std::min({replaced, row[j] + 1, row[j - 1] + 1});
    }
  }
  return row.back();
}

}  // namespace

std::string EscapeControl(std::string_view text) {
  std::string out;
  while (!text.empty()) {
    const auto character = FirstCodePoint(text);
    if (!character) {
      out += fmt::format("\\x{:02x}", static_cast<uint8_t>(text.front()));
    } else if (character->value == '\n') {
      out += "\\n";
    } else if (IsControl(character->value)) {
      out += fmt::format("\\u{:04x}", character->value);
    } else {
      out += text.substr(0, character->size);
    }
    text.remove_prefix(character ? character->size : 1);
  }
  return out;
}

std::string Truncate(std::string_view text, size_t limit) {
  if (text.size() <= limit) return std::string(text);
  while (limit > 0 && IsContinuation(text[limit])) --limit;
  return fmt::format("{}...", text.substr(0, limit));
}

bool IsUtf8(std::string_view text) {
  while (!text.empty()) {
    const auto character = FirstCodePoint(text);
    if (!character) return false;
    text.remove_prefix(character->size);
  }
  return true;
}

size_t CountCharacters(std::string_view utf8) {
  return utf8.size() - std::ranges::count_if(utf8, IsContinuation);
}

std::string_view Trim(std::string_view text) {
  constexpr std::string_view kSpace = " \t\r\n";
  const size_t first = text.find_first_not_of(kSpace);
  if (first == std::string_view::npos) return {};
  return text.substr(first, text.find_last_not_of(kSpace) - first + 1);
}

std::string LowerCase(std::string_view text) {
  std::string lower(text);
  for (char& letter : lower) {
    if (letter >= 'A' && letter <= 'Z') letter = static_cast<char>(letter - 'A' + 'a');
  }
  return lower;
}

bool IsOneOf(std::string_view text, std::initializer_list<std::string_view> words) {
  return std::ranges::count(words, text) > 0;
}

std::string_view WithoutByteOrderMark(std::string_view text) {
  constexpr std::string_view kMark = "\xEF\xBB\xBF";
  return text.starts_with(kMark) ? text.substr(kMark.size()) : text;
}

bool IsVisibleAscii(std::string_view text) {
  return std::ranges::all_of(text, [](char letter) { return letter > ' ' && letter <= '~'; });
}

std::string Hex(std::string_view bytes) {
  std::string hex;
  for (const char byte : bytes) hex += fmt::format("{:02x}", static_cast<uint8_t>(byte));
  return hex;
}

std::string Pluralize(size_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string_view ClosestMatch(std::string_view word, std::span<const std::string_view> candidates) {
  FEDAGG_CHECK(!candidates.empty());
  return std::ranges::min(candidates, {},
                          [&](std::string_view other) { return EditDistance(word, other); });
}

}  // namespace fedagg

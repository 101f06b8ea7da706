#pragma once

#include <charconv>
#include <initializer_list>
#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace fedagg {

// Returns `text` with control characters, direction overrides and invalid UTF-8 written as escapes.
// The result stays on one line, and cannot control a terminal.
std::string EscapeControl(std::string_view text);

// Returns at most the first `limit` bytes of `text`, followed by "..." if anything was cut off. It
// never cuts inside a character.
std::string Truncate(std::string_view text, size_t limit);

bool IsUtf8(std::string_view text);
size_t CountCharacters(std::string_view utf8);
std::string_view Trim(std::string_view text);

// Changes only ASCII letters.
std::string LowerCase(std::string_view text);

bool IsOneOf(std::string_view text, std::initializer_list<std::string_view> words);

// Removes the byte order mark that some editors put at the start of a UTF-8 file.
std::string_view WithoutByteOrderMark(std::string_view text);

// Whether every character is printable ASCII and is not a space.
bool IsVisibleAscii(std::string_view text);

// Returns two lower-case hexadecimal digits for each byte.
std::string Hex(std::string_view bytes);

// Returns text such as "1 update" or "2 updates".
std::string Pluralize(size_t count, std::string_view noun);

// Returns the candidate with the smallest edit distance from `word`. `candidates` must not be
// empty.
std::string_view ClosestMatch(std::string_view word, std::span<const std::string_view> candidates);

// Parses the whole of `text` as a number. Returns nothing if it is not a number, or if T cannot
// hold it. For an integer type, a base may be given.
template <typename T>
std::optional<T> ParseNumber(std::string_view text, auto... base) {
  T value{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value, base...);
  if (error != std::errc() || end != text.data() + text.size()) return std::nullopt;
  return value;
}

}  // namespace fedagg

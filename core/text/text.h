#pragma once

#include <charconv>
#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace fedagg {

// `text` with control characters, direction overrides and invalid UTF-8 written as escapes, so
// that it stays on one line and cannot steer a terminal.
std::string EscapeControl(std::string_view text);

// At most `limit` bytes of `text`, cut between characters, with "..." where something is missing.
std::string Truncate(std::string_view text, size_t limit);

bool IsUtf8(std::string_view text);
size_t CountCharacters(std::string_view utf8);
std::string_view Trim(std::string_view text);

// Some editors start a file of UTF-8 with one.
std::string_view WithoutByteOrderMark(std::string_view text);

// Whether all of it is printable ASCII other than the space.
bool IsVisibleAscii(std::string_view text);

std::string Hex(std::string_view bytes);

// Empty if it is not set.
std::string Environment(const char* name);

// "1 update", "2 updates".
std::string Pluralize(size_t count, std::string_view noun);

// The candidate that the fewest edits turn `word` into. There must be one.
std::string_view ClosestMatch(std::string_view word, std::span<const std::string_view> candidates);

// The number that is the whole of `text`, if T can hold it. An integer may be given a base.
template <typename T>
std::optional<T> ParseNumber(std::string_view text, auto... base) {
  T value{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value, base...);
  if (error != std::errc() || end != text.data() + text.size()) return std::nullopt;
  return value;
}

}  // namespace fedagg

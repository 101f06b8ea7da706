#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/io/file.h"
#include "core/text/text.h"
#include "core/text/unicode.h"

namespace fedagg {

// The contents of a file of "key: value" lines, such as /proc/meminfo. A file that cannot be read
// counts as empty.
class ProcFile {
 public:
  explicit ProcFile(const std::filesystem::path& path) {
    if (auto text = File::ReadAll(path, size_t{16} << 20); text.ok()) text_ = *std::move(text);
  }

  std::string_view text() const { return Trim(text_); }

  // Returns the lines, without the spaces around them.
  std::vector<std::string_view> Lines() const {
    std::vector<std::string_view> lines = SplitLines(text_);
    for (std::string_view& line : lines) line = Trim(line);
    return lines;
  }

  std::vector<std::string_view> Values(std::string_view key) const {
    std::vector<std::string_view> values;
    for (const std::string_view line : Lines()) {
      const size_t colon = line.find(':');
      if (colon != std::string_view::npos && Trim(line.substr(0, colon)) == key) {
        values.push_back(Trim(line.substr(colon + 1)));
      }
    }
    return values;
  }

  // If several lines have the key, returns the first line's value.
  std::optional<std::string_view> Value(std::string_view key) const {
    const auto values = Values(key);
    return values.empty() ? std::nullopt : std::optional(values.front());
  }

  // Returns a value such as "1024 kB" as a number of bytes.
  std::optional<int64_t> Size(std::string_view key) const {
    const std::string_view value = Value(key).value_or("");
    const auto kibibytes = ParseNumber<int64_t>(value.substr(0, value.find(' ')));
    return kibibytes ? std::optional(*kibibytes * 1024) : std::nullopt;
  }

 private:
  std::string text_;
};

}  // namespace fedagg

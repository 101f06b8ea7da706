#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/io/file.h"
#include "core/text/text.h"

namespace fedagg {

// A file of "key: value" lines, such as /proc/meminfo. One that cannot be read has no keys.
class ProcFile {
 public:
  explicit ProcFile(const std::filesystem::path& path) {
    if (auto text = File::ReadAll(path, size_t{16} << 20); text.ok()) text_ = *std::move(text);
  }

  std::string_view text() const { return Trim(text_); }

  // Trimmed.
  std::vector<std::string_view> Lines() const {
    std::vector<std::string_view> lines;
    for (std::string_view rest = text_; !rest.empty();) {
      const size_t length = std::min(rest.find('\n'), rest.size() - 1) + 1;
      lines.push_back(Trim(rest.substr(0, length)));
      rest.remove_prefix(length);
    }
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

  // The first line's, where a key repeats.
  std::optional<std::string_view> Value(std::string_view key) const {
    const auto values = Values(key);
    return values.empty() ? std::nullopt : std::optional(values.front());
  }

  // A value such as "1024 kB", in bytes.
  std::optional<int64_t> Size(std::string_view key) const {
    const std::string_view value = Value(key).value_or("");
    const auto kibibytes = ParseNumber<int64_t>(value.substr(0, value.find(' ')));
    return kibibytes ? std::optional(*kibibytes * 1024) : std::nullopt;
  }

 private:
  std::string text_;
};

}  // namespace fedagg

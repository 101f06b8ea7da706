#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include "core/base/file.h"
#include "core/base/text.h"

namespace fedagg {

// A file of "key: value" lines, such as /proc/meminfo. One that cannot be read has no keys.
class ProcFile {
 public:
  explicit ProcFile(const std::filesystem::path& path) {
    if (auto text = File::ReadAll(path, size_t{16} << 20); text.ok()) text_ = *std::move(text);
  }

  std::string_view text() const { return Trim(text_); }

  // The first line's, where a key repeats.
  std::optional<std::string_view> Value(std::string_view key) const {
    for (std::string_view rest = text_; !rest.empty();) {
      const std::string_view line = rest.substr(0, rest.find('\n'));
      rest.remove_prefix(std::min(rest.size(), line.size() + 1));
      const size_t colon = line.find(':');
      if (colon != std::string_view::npos && Trim(line.substr(0, colon)) == key) {
        return Trim(line.substr(colon + 1));
      }
    }
    return std::nullopt;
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

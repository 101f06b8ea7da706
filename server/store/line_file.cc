#include "server/store/line_file.h"

#include <fstream>

#include "core/io/file.h"

namespace fedagg {

Result<bool> ForEachLine(const std::filesystem::path& path,
                         const std::function<Status(std::string_view line)>& visit) {
  if (!Exists(path)) return false;
  if (!IsRegularFile(path)) return Fail("{} is not a regular file", path.string());
  std::ifstream file(path, std::ios::binary);
  uint64_t number = 0;
  for (std::string line; std::getline(file, line);) {
    if (file.eof()) return true;
    ++number;
    if (Status visited = visit(line); !visited.ok()) {
      return std::move(visited).In(fmt::format("{}, line {}", path.string(), number)).error();
    }
  }
  if (!file.eof()) return Fail("cannot read {}: {}", path.string(), ErrnoText());
  return false;
}

Result<uint64_t> KeepWholeLines(const std::filesystem::path& path) {
  uint64_t lines = 0;
  uint64_t bytes = 0;
  const bool is_cut = FEDAGG_TRY(ForEachLine(path, [&](std::string_view line) {
    ++lines;
    bytes += line.size() + 1;
    return Status();
  }));
  std::error_code error;
  if (is_cut) std::filesystem::resize_file(path, bytes, error);
  if (error) return Fail("cannot shorten {}: {}", path.string(), error.message());
  return lines;
}

}  // namespace fedagg

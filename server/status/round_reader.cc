#include "server/status/round_reader.h"

#include <fstream>

#include "core/io/file.h"
#include "core/text/text.h"

namespace fedagg {

Status RoundReader::ReadNewLines(const Visitor& visit) {
  if (!Exists(path_)) return {};
  std::ifstream file(path_, std::ios::binary);
  if (!file) return Fail("cannot open {}: {}", path_.string(), ErrnoText());
  file.seekg(static_cast<std::streamoff>(offset_));
  for (std::string line; std::getline(file, line);) {
    if (const std::string_view text = WithoutByteOrderMark(line); !Trim(text).empty()) {
      Result<StoredRound> stored = ParseRound(text);
      if (!stored.ok() && file.eof()) break;
      if (!stored.ok())
        return Fail("{}:{}: {}", path_.string(), lines_ + 1, stored.error().message);
      visit(*std::move(stored), offset_ + line.size() - text.size(), text.size());
    }
    offset_ += line.size() + (file.eof() ? 0 : 1);
    lines_ += file.eof() ? 0 : 1;
  }
  return file.bad() ? Fail("cannot read {}", path_.string()) : Status();
}

}  // namespace fedagg

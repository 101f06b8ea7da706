#pragma once

#include <filesystem>
#include <functional>

#include "server/store/run_files.h"

namespace fedagg {

// Reads the records of a rounds.jsonl in order, while a server may be appending to it.
class RoundReader {
 public:
  // Takes a record, and the position and the size of its line in the file, in bytes.
  using Visitor = std::function<void(StoredRound stored, uint64_t offset, size_t size)>;

  explicit RoundReader(std::filesystem::path path) : path_(std::move(path)) {}

  const std::filesystem::path& path() const { return path_; }

  // Visits the lines that were added since the last call, and fails at a damaged line. If the last
  // line has no newline and does not parse, the server is still writing it or died while writing
  // it. That line is left for the next call. A missing file has no lines.
  Status ReadNewLines(const Visitor& visit);

 private:
  std::filesystem::path path_;
  uint64_t offset_ = 0;  // How many bytes have been read.
  size_t lines_ = 0;     // How many lines have been read, including empty lines.
};

}  // namespace fedagg

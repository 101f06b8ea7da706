#pragma once

#include <filesystem>

#include "core/io/file.h"

namespace fedagg {

// A file without a name, which is deleted when it is closed. Its bytes never count as the process's
// memory. Threads may use different parts of it at once.
class SpillFile {
 public:
  static Result<SpillFile> Create(const std::filesystem::path& folder);

  Status Write(uint64_t offset, Bytes bytes) const;
  Status Read(uint64_t offset, std::span<std::byte> out) const;

 private:
  SpillFile(Descriptor file, std::filesystem::path folder)
      : file_(std::move(file)), folder_(std::move(folder)) {}

  Descriptor file_;
  std::filesystem::path folder_;
};

}  // namespace fedagg

#pragma once

#include <cstddef>
#include <filesystem>
#include <string>
#include <string_view>

namespace fedagg {

// The most memory that this process may use.
struct MemoryLimit {
  // Compares the machine's memory, the control group's limit and the process's ulimits, and returns
  // the limit that leaves the fewest usable bytes. It reads the folders proc and sys under `root`.
  static MemoryLimit Tightest(const std::filesystem::path& root = "/");

  // Returns text such as "the control group's limit of 2 GiB".
  std::string Describe() const;

  std::string_view source;
  size_t bytes;
  // The part of `bytes` that is available for data. It is smaller under a ulimit, which also counts
  // the process's libraries and its threads' stacks.
  size_t usable_bytes;
};

// Returns the size of the machine's memory, and ignores any limits of this process.
size_t PhysicalMemoryBytes();

// Whether `ulimit -v` is set. That limit counts mapped files too.
bool IsAddressSpaceLimited();

// Whether `ulimit -v` or `ulimit -d` is set.
bool HasMemoryUlimit();

}  // namespace fedagg

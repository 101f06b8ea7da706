#pragma once

#include <cstddef>
#include <filesystem>
#include <string>
#include <string_view>

namespace fedagg {

// The most memory that this process may use.
struct MemoryLimit {
  // The tightest of the machine's memory, the control group's limit and the process's own limits.
  // It reads the /proc and /sys under `root`.
  static MemoryLimit Tightest(const std::filesystem::path& root = "/");

  // Such as "the control group's limit of 2 GiB".
  std::string Describe() const;

  std::string_view source;
  size_t bytes;
  // What is left for data. A process's own limits also count its libraries and its threads' stacks.
  size_t usable_bytes;
};

// The size of the machine's memory, whatever limits this process has.
size_t PhysicalMemoryBytes();

// Whether `ulimit -v` is set. That limit counts mapped files too.
bool IsAddressSpaceLimited();

// Whether `ulimit -v` or `ulimit -d` is set.
bool HasMemoryUlimit();

}  // namespace fedagg

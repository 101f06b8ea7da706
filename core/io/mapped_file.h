#pragma once

#include <filesystem>
#include <memory>

#include "core/base/result.h"
#include "core/base/rope.h"

namespace fedagg {

// A file that is mapped read-only into memory. The system reads each page when it is first touched.
// The file must not be shortened while it is mapped.
class MappedFile {
 public:
  // Fails unless the path is a regular file that is not empty.
  static Result<MappedFile> Open(const std::filesystem::path& path);

  Bytes bytes() const { return {start_.get(), start_.get_deleter().size}; }

 private:
  struct Unmap {
    size_t size;
    void operator()(std::byte* start) const;
  };

  MappedFile(void* start, size_t size) : start_(static_cast<std::byte*>(start), {size}) {}

  std::unique_ptr<std::byte, Unmap> start_;
};

}  // namespace fedagg

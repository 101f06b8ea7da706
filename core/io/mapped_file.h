#pragma once

#include <filesystem>
#include <memory>

#include "core/base/result.h"
#include "core/base/rope.h"

namespace fedagg {

// A file's bytes, read by the system as they are touched. Nobody may shorten the file meanwhile.
class MappedFile {
 public:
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

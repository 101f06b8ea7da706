#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <map>

namespace fedagg::sim {

// The host memory that cudaHostRegister has pinned. A device uses the same addresses as the host.
class RegisteredMemory {
 public:
  cudaError_t Add(const void* start, size_t size, unsigned flags);
  cudaError_t Remove(const void* start);

  bool Holds(const void* start, size_t size) const { return FlagsOf(start, size) != nullptr; }
  bool IsMapped(const void* start, size_t size) const;
  bool IsPortable(const void* start, size_t size) const;
  size_t count() const { return ranges_.size(); }

 private:
  struct Range {
    size_t size;
    unsigned flags;
  };

  const unsigned* FlagsOf(const void* start, size_t size) const;

  std::map<const std::byte*, Range> ranges_;
};

}  // namespace fedagg::sim

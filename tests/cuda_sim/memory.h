#pragma once

#include <cstddef>
#include <map>

namespace fedagg::sim {

// One kind of simulated memory. Each allocation is filled with NaN, and is followed by a guard page
// after at most 255 bytes, which are checked for stray writes, and poisoned for AddressSanitizer.
class Arena {
 public:
  explicit Arena(bool locked) : locked_(locked) {}

  void* Allocate(size_t size);
  void Free(void* block);

  bool Holds(const void* start, size_t size) const;
  size_t allocations() const { return blocks_.size(); }
  size_t bytes() const { return bytes_; }

  // While locked, touching the memory is a segmentation fault.
  void SetLocked(bool locked);

 private:
  struct Block {
    std::byte* end() const { return pages + pages_size; }

    std::byte* pages;
    size_t pages_size;  // Without the guard page.
    size_t size;
  };

  void Protect(const Block& block) const;

  std::map<const std::byte*, Block> blocks_;
  size_t bytes_ = 0;
  bool locked_;
};

}  // namespace fedagg::sim

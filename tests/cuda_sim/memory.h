#pragma once

#include <cstddef>
#include <map>

namespace fedagg::sim {

// Allocates one kind of simulated memory. Each allocation is filled with NaN, and is followed by at
// most 255 bytes of padding and then a guard page. The padding is checked for stray writes, and is
// poisoned for AddressSanitizer.
class Arena {
 public:
  explicit Arena(bool locked) : locked_(locked) {}

  void* Allocate(size_t size);
  void Free(void* block);

  bool Holds(const void* start, size_t size) const;
  size_t allocations() const { return blocks_.size(); }
  size_t bytes() const { return bytes_; }

  // While the arena is locked, any access to its memory is a segmentation fault.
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

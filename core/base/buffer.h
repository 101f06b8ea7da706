#pragma once

#include <cstddef>
#include <memory>
#include <span>

#include "core/base/result.h"

namespace fedagg {

// Uninitialised bytes that start on a cache line. Large buffers bypass malloc, so they use huge
// pages and go straight back to the system.
class Buffer {
 public:
  static constexpr size_t kAlignment = 64;

  static Result<Buffer> Allocate(size_t size);

  std::span<std::byte> bytes() { return bytes_; }
  std::span<const std::byte> bytes() const { return bytes_; }

  template <typename T>
  std::span<T> as() {
    return {reinterpret_cast<T*>(bytes_.data()), bytes_.size() / sizeof(T)};
  }

 private:
  struct Release {
    size_t mapped_size;  // Zero for memory from malloc.
    void operator()(std::byte* block) const;
  };
  using Block = std::unique_ptr<std::byte, Release>;

  Buffer(Block block, size_t offset, size_t size)
      : block_(std::move(block)), bytes_(block_.get() + offset, size) {}

  Block block_;
  std::span<std::byte> bytes_;
};

constexpr size_t CeilDiv(size_t value, size_t divisor) { return (value + divisor - 1) / divisor; }
constexpr size_t RoundUp(size_t value, size_t step) { return CeilDiv(value, step) * step; }

}  // namespace fedagg

#pragma once

#include <cstddef>
#include <filesystem>
#include <memory>
#include <span>

#include "core/base/result.h"

namespace fedagg {

// Owns uninitialised bytes that start at a cache line. A large buffer does not come from malloc, so
// it can use huge pages, and its memory returns to the system as soon as it is freed.
class Buffer {
 public:
  static constexpr size_t kAlignment = 64;

  static Result<Buffer> Allocate(size_t size);

  // Makes a buffer that is stored in a nameless file in `folder`. The file is deleted with the
  // buffer. A byte takes memory only from when it is touched until it is evicted. If the process's
  // address space is limited, the file is not mapped, and the buffer is not addressable.
  static Result<Buffer> InFile(const std::filesystem::path& folder, size_t size);

  // If this is false, bytes() must not be read or written. Its addresses then serve only to name a
  // part of the buffer, as View needs.
  bool is_addressable() const { return block_.get_deleter().kind != Kind::kUnmappedFile; }

  // Returns an addressable buffer that shares `part` of this buffer's bytes. The view must not
  // outlive this buffer.
  Result<Buffer> View(std::span<const std::byte> part) const;

  // Call this after the buffer has been written. Pages of its file that have left the cache are
  // then read back from the disk in long runs.
  void ExpectReading() const;

  // Frees the memory of `part` if the buffer is stored in a file, and otherwise does nothing. No
  // value changes, so any thread may call it.
  void Evict(std::span<const std::byte> part) const;

  // Returns the memory that contains bytes(), from the start of a page. The result is empty if
  // another buffer or a file shares any of those pages.
  std::span<std::byte> own_pages() const;

  // Keeps `attachment` alive until just before the memory is freed. It replaces any earlier
  // attachment. Only one thread at a time may call this.
  void Attach(std::shared_ptr<void> attachment) const {
    block_.get_deleter().attachment = std::move(attachment);
  }

  std::span<std::byte> bytes() { return bytes_; }
  std::span<const std::byte> bytes() const { return bytes_; }

  template <typename T>
  std::span<T> as() {
    return {reinterpret_cast<T*>(bytes_.data()), bytes_.size() / sizeof(T)};
  }

 private:
  enum class Kind { kHeap, kMappedMemory, kMappedFile, kUnmappedFile };
  struct Release {
    Kind kind;
    size_t mapped_size;
    int descriptor;    // Used only by kUnmappedFile.
    bool is_borrowed;  // Another buffer owns the block.
    mutable std::shared_ptr<void> attachment;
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

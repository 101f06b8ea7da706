#pragma once

#include <cstddef>
#include <span>

namespace fedagg {

// While an object of this class exists, the process keeps the memory of the last two large buffers
// that it freed, and Buffer::Allocate uses that memory again for a buffer of the same size. A
// client makes a new model for every task, and the system takes longer to supply fresh pages than
// the client takes to fill them.
//
// The system may take the kept pages back whenever it needs memory. Thread-safe.
class BufferCache {
 public:
  BufferCache();
  BufferCache(const BufferCache&) = delete;
  BufferCache& operator=(const BufferCache&) = delete;
  ~BufferCache();

 private:
  friend class Buffer;

  // Returns a kept mapping of `min_size` to `max_size` bytes. If there is none, unmaps all the kept
  // mappings and returns an empty span.
  static std::span<std::byte> Take(size_t min_size, size_t max_size);

  static void KeepOrUnmap(std::span<std::byte> mapping);
};

}  // namespace fedagg

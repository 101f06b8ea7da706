#include "tests/cuda_sim/memory.h"

#include <sanitizer/asan_interface.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <utility>

#include "core/base/buffer.h"
#include "tests/cuda_sim/simulator.h"

namespace fedagg::sim {
namespace {

constexpr size_t kAlignment = 256;  // The alignment that cudaMalloc guarantees.
constexpr std::byte kNan{0xFF};     // These bytes are a NaN in every float format.
// Only the end of a larger array is filled, so that most of its pages are never committed.
constexpr size_t kMaxFilled = size_t{128} << 20;

size_t PageSize() { return static_cast<size_t>(getpagesize()); }

__attribute__((no_sanitize_address)) bool IsUntouched(const std::byte* begin,
                                                      const std::byte* end) {
  while (begin != end && *begin == kNan) ++begin;
  return begin == end;
}

}  // namespace

void* Arena::Allocate(size_t size) {
  const size_t pages_size = RoundUp(size, PageSize());
  void* pages = mmap(nullptr, pages_size + PageSize(), PROT_NONE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  FEDAGG_CHECK(pages != MAP_FAILED && mprotect(pages, pages_size, PROT_READ | PROT_WRITE) == 0);
  const Block block{static_cast<std::byte*>(pages), pages_size, size};
  const size_t filled = std::min(pages_size, kMaxFilled);
  std::fill_n(block.end() - filled, filled, kNan);
  Protect(block);
  std::byte* start = block.end() - RoundUp(size, kAlignment);
  ASAN_POISON_MEMORY_REGION(start + size, block.end() - (start + size));
  blocks_.emplace(start, block);
  bytes_ += size;
  return start;
}

void Arena::Free(void* block) {
  const auto entry = blocks_.extract(static_cast<const std::byte*>(block));
  if (entry.empty()) Misuse("freeing memory that was not allocated that way");
  ASAN_UNPOISON_MEMORY_REGION(entry.mapped().end() - kAlignment, kAlignment);
  munmap(entry.mapped().pages, entry.mapped().pages_size + PageSize());
  bytes_ -= entry.mapped().size;
}

bool Arena::Holds(const void* start, size_t size) const {
  const auto* first = static_cast<const std::byte*>(start);
  auto entry = blocks_.upper_bound(first);
  if (entry == blocks_.begin()) return false;
  --entry;
  return first + size <= entry->first + entry->second.size;
}

void Arena::SetLocked(bool locked) {
  const bool was_open = !std::exchange(locked_, locked);
  for (const auto& [start, block] : blocks_) {
    if (was_open && !IsUntouched(start + block.size, block.end())) {
      Misuse("a write past the end of an allocation");
    }
    Protect(block);
  }
}

void Arena::Protect(const Block& block) const {
  const int access = locked_ ? PROT_NONE : PROT_READ | PROT_WRITE;
  FEDAGG_CHECK(mprotect(block.pages, block.pages_size, access) == 0);
}

}  // namespace fedagg::sim

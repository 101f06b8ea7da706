#include "core/base/buffer.h"

#include <sys/mman.h>

#include <atomic>
#include <cstdlib>

#include "core/base/units.h"

namespace fedagg {
namespace {

constexpr size_t kHugePage = size_t{2} << 20;

// Kernels read the same column of many buffers at once. Were they all to start on a page, those
// reads would compete for one cache set, so each buffer starts a little further in.
size_t NextStagger() {
  constexpr size_t kStep = 33 * Buffer::kAlignment;
  constexpr size_t kPeriod = size_t{128} << 10;
  static std::atomic<size_t> count = 0;
  return count++ * kStep % kPeriod;
}

}  // namespace

Result<Buffer> Buffer::Allocate(size_t size) {
  if (size < kHugePage) {
    void* block = std::aligned_alloc(kAlignment, RoundUp(size + 1, kAlignment));
    if (block != nullptr) return Buffer(Block(static_cast<std::byte*>(block), {0}), 0, size);
  } else {
    const size_t offset = NextStagger();
    const size_t mapped = offset + size;
    void* block = mmap(nullptr, mapped, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (block != MAP_FAILED) {
      madvise(block, mapped, MADV_HUGEPAGE);  // A hint: small pages are only slower.
      return Buffer(Block(static_cast<std::byte*>(block), {mapped}), offset, size);
    }
  }
  return Fail("out of memory: could not allocate {}", FormatSize(size));
}

void Buffer::Release::operator()(std::byte* block) const {
  if (mapped_size == 0) {
    std::free(block);
  } else {
    munmap(block, mapped_size);
  }
}

}  // namespace fedagg

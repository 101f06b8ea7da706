#include "core/base/buffer.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <cstdlib>
#include <thread>

#include "core/base/buffer_cache.h"
#include "core/io/file.h"
#include "core/system/heap.h"
#include "core/system/memory_limit.h"
#include "core/text/units.h"

namespace fedagg {
namespace {

constexpr size_t kHugePage = size_t{2} << 20;
constexpr size_t kMaxStartOffset = size_t{128} << 10;

// Kernels read the same column of many buffers at once. If every buffer started at a page boundary,
// those reads would compete for one cache set. So each new buffer starts at a different offset.
size_t NextStartOffset() {
  constexpr size_t kStep = 33 * Buffer::kAlignment;
  static std::atomic<size_t> count = 0;
  return count++ * kStep % kMaxStartOffset;
}

// Returns a range of addresses that no other buffer has. It is far above any address that the
// system gives out.
std::byte* NewUnmappedRange(size_t size) {
  static std::atomic<uintptr_t> next = uintptr_t{1} << 62;
  // NOLINTNEXTLINE(performance-no-int-to-ptr): the address is never dereferenced.
  return reinterpret_cast<std::byte*>(next.fetch_add(RoundUp(size, kHugePage)));
}

// Under `ulimit -v` or `ulimit -d`, a mapping can fail only for a moment: malloc may be keeping
// freed memory, or another thread may be about to free an update. So this function tries again.
void* MapWithRetries(size_t size, int flags, int descriptor, size_t offset) {
  constexpr int kAttempts = 20;
  for (int attempt = 1;; ++attempt) {
    void* const block =
        mmap(nullptr, size, PROT_READ | PROT_WRITE, flags, descriptor, static_cast<off_t>(offset));
    if (block != MAP_FAILED || attempt == kAttempts || !HasMemoryUlimit()) return block;
    if (attempt > 1) std::this_thread::sleep_for(std::chrono::milliseconds(100));
    ReturnFreedMemory();
  }
}

}  // namespace

Result<Buffer> Buffer::Allocate(size_t size) {
  if (size < kHugePage) {
    void* block = std::aligned_alloc(kAlignment, RoundUp(size + 1, kAlignment));
    if (block != nullptr)
      return Buffer(Block(static_cast<std::byte*>(block), {Kind::kHeap}), 0, size);
  } else if (const auto kept = BufferCache::Take(size, size + kMaxStartOffset); !kept.empty()) {
    const size_t offset = (kept.size() - size) / kAlignment * kAlignment;
    return Buffer(Block(kept.data(), {Kind::kMappedMemory, kept.size()}), offset, size);
  } else {
    const size_t offset = NextStartOffset();
    const size_t mapped = offset + size;
    void* block = MapWithRetries(mapped, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (block != MAP_FAILED) {
      madvise(block, mapped, MADV_HUGEPAGE);  // Only a hint: small pages work, more slowly.
      return Buffer(Block(static_cast<std::byte*>(block), {Kind::kMappedMemory, mapped}), offset,
                    size);
    }
  }
  return Fail("out of memory: could not allocate {}", FormatSize(size));
}

Result<Buffer> Buffer::InFile(const std::filesystem::path& folder, size_t size) {
  const auto failure = [&] {
    const std::string cause = ErrnoText();
    return Fail("cannot spill {} to {}: {}", FormatSize(size), folder.string(), cause);
  };
  std::string path = folder / fmt::format("spill{}XXXXXX", kPartialMark);
  Descriptor file(mkostemp(path.data(), O_CLOEXEC));
  if (file.number() < 0 || unlink(path.c_str()) != 0) return failure();
  const size_t offset = NextStartOffset();
  const size_t mapped = offset + size + 1;
  // Reserve the disk blocks now, so that a full disk is an error here and not a signal later.
  errno = posix_fallocate(file.number(), 0, static_cast<off_t>(mapped));
  if (errno != 0) return failure();
  if (IsAddressSpaceLimited()) {
    return Buffer(Block(NewUnmappedRange(mapped), {Kind::kUnmappedFile, 0, file.Release()}), offset,
                  size);
  }
  void* block = mmap(nullptr, mapped, PROT_READ | PROT_WRITE, MAP_SHARED, file.number(), 0);
  if (block == MAP_FAILED) return failure();
  // Without this hint, the system would cache the file in pieces of several megabytes, and map a
  // whole piece when any byte of it is touched.
  madvise(block, mapped, MADV_RANDOM);
  return Buffer(Block(static_cast<std::byte*>(block), {Kind::kMappedFile, mapped}), offset, size);
}

Result<Buffer> Buffer::View(std::span<const std::byte> part) const {
  const size_t offset = part.data() - block_.get();
  const Release& release = block_.get_deleter();
  if (is_addressable()) {
    const Release borrowed{release.kind, release.mapped_size, release.descriptor, true};
    return Buffer(Block(block_.get(), borrowed), offset, part.size());
  }
  const size_t lead = offset % sysconf(_SC_PAGE_SIZE);
  const size_t mapped = lead + part.size() + 1;
  void* block = MapWithRetries(mapped, MAP_SHARED, release.descriptor, offset - lead);
  if (block == MAP_FAILED) {
    return Fail("out of memory: could not map {} of a spilled update", FormatSize(mapped));
  }
  return Buffer(Block(static_cast<std::byte*>(block), {Kind::kMappedFile, mapped}), lead,
                part.size());
}

std::span<std::byte> Buffer::own_pages() const {
  const Release& release = block_.get_deleter();
  if (release.kind != Kind::kMappedMemory || release.is_borrowed) return {};
  return {block_.get(), release.mapped_size};
}

void Buffer::ExpectReading() const {
  const Release& release = block_.get_deleter();
  if (release.kind == Kind::kMappedFile) madvise(block_.get(), release.mapped_size, MADV_NORMAL);
}

void Buffer::Evict(std::span<const std::byte> part) const {
  if (block_.get_deleter().kind != Kind::kMappedFile || part.empty()) return;
  // When the system maps a page, it maps the neighbouring pages too. So pages before `part` may be
  // in memory again, and are evicted as well.
  constexpr size_t kNeighbourhood = size_t{64} << 10;
  const size_t begin = part.data() - block_.get();
  const size_t first = (begin - std::min(begin, kNeighbourhood)) / kNeighbourhood * kNeighbourhood;
  madvise(block_.get() + first, begin + part.size() - first, MADV_DONTNEED);
}

void Buffer::Release::operator()(std::byte* block) const {
  attachment.reset();
  if (is_borrowed) return;
  if (kind == Kind::kHeap) {
    std::free(block);
  } else if (kind == Kind::kUnmappedFile) {
    close(descriptor);
  } else if (kind == Kind::kMappedMemory) {
    BufferCache::KeepOrUnmap({block, mapped_size});
  } else {
    munmap(block, mapped_size);
  }
}

}  // namespace fedagg

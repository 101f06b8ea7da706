#include "core/base/buffer_cache.h"

#include <sys/mman.h>

#include <array>
#include <mutex>
#include <utility>

#include "core/system/memory_limit.h"

namespace fedagg {
namespace {

using Mapping = std::span<std::byte>;

struct KeptMappings {
  std::mutex mutex;  // Guards the rest.
  size_t users = 0;
  std::array<Mapping, 2> newest_first;
};

constinit KeptMappings kept_mappings;

void Unmap(Mapping mapping) {
  if (!mapping.empty()) munmap(mapping.data(), mapping.size());
}

// The caller must hold the mutex.
void UnmapAllKept() {
  for (Mapping& mapping : kept_mappings.newest_first) Unmap(std::exchange(mapping, {}));
}

}  // namespace

BufferCache::BufferCache() {
  const std::lock_guard lock(kept_mappings.mutex);
  ++kept_mappings.users;
}

BufferCache::~BufferCache() {
  const std::lock_guard lock(kept_mappings.mutex);
  if (--kept_mappings.users == 0) UnmapAllKept();
}

Mapping BufferCache::Take(size_t min_size, size_t max_size) {
  const std::lock_guard lock(kept_mappings.mutex);
  for (Mapping& mapping : kept_mappings.newest_first) {
    if (mapping.size() >= min_size && mapping.size() <= max_size) return std::exchange(mapping, {});
  }
  UnmapAllKept();
  return {};
}

void BufferCache::KeepOrUnmap(Mapping mapping) {
  std::unique_lock lock(kept_mappings.mutex);
  // Under `ulimit -v` or `ulimit -d`, a mapping counts even if the system has taken its pages.
  if (kept_mappings.users > 0 && !HasMemoryUlimit() &&
      madvise(mapping.data(), mapping.size(), MADV_FREE) == 0) {
    for (Mapping& kept : kept_mappings.newest_first) {
      std::swap(kept, mapping);
      if (mapping.empty()) break;
    }
  }
  lock.unlock();
  Unmap(mapping);
}

}  // namespace fedagg

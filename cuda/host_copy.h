#pragma once

#include <cstddef>
#include <span>

// Host copies to and from pinned memory. They use every core, because one core is several times
// slower than the bus.
namespace fedagg::cuda {

// Copies `bytes` bytes of row i to `to + i * pitch`.
void GatherOnHost(std::span<const std::byte* const> rows, size_t bytes, std::byte* to,
                  size_t pitch);

inline void CopyOnHost(const std::byte* from, size_t bytes, std::byte* to) {
  GatherOnHost({&from, 1}, bytes, to, 0);
}

}  // namespace fedagg::cuda

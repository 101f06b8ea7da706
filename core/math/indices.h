#pragma once

#include <cstddef>
#include <numeric>
#include <vector>

namespace fedagg {

// Returns 0, 1, ..., count - 1.
inline std::vector<size_t> Indices(size_t count) {
  std::vector<size_t> indices(count);
  std::iota(indices.begin(), indices.end(), 0);
  return indices;
}

}  // namespace fedagg

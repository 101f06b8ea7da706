#pragma once

#include <cstddef>

namespace fedagg {

// How --memory-budget is shared among the places where updates can be.
struct MemoryBudget {
  static constexpr size_t kLeast = size_t{16} << 20;
  static constexpr size_t kPerWideWindow = size_t{16} << 20;

  size_t slots() const { return total / 2; }
  size_t flower_messages() const { return total / 4; }
  size_t paging_window() const { return total / 8; }
  size_t network() const { return total / 8; }

  size_t total;
};

}  // namespace fedagg

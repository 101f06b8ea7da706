#pragma once

#include <array>
#include <vector>

#include "core/backend/sorting_network.h"
#include "core/backend/window.h"

namespace fedagg::cpu {

// A column is first sorted in groups of rows, each by one unrolled network.
inline constexpr size_t kGroupRows = 32;
// Groups are then merged block by block. Two blocks fill the registers of AVX2.
inline constexpr size_t kBlockRows = 8;

// How to sort a range of rows. A sorting network also sorts sorted blocks, if each comparator
// merges two blocks and splits the result. So a few unrolled kernels can sort any number of rows.
struct SortPlan {
  size_t first_row = 0;
  size_t rows = 0;
  std::vector<Comparator> merges;  // The pairs of blocks to merge after each group is sorted.
};

// The cheapest way to compute a window. A median or a lightly trimmed mean can be read from two
// sorted halves, which saves the last and most expensive merge.
struct OrderPlan {
  enum Finish { kTrimHalves, kMiddleOfHalves, kTrimWhole, kNearestMedian };

  static OrderPlan For(size_t rows, Window window);

  Window window;
  Finish finish;

  // The second run is empty, as long as the first run, or shorter by one.
  std::array<SortPlan, 2> runs;
};

}  // namespace fedagg::cpu

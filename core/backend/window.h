#pragma once

#include <cstddef>

namespace fedagg {

// A range of consecutive values in a sorted column. It has at least one value, and may have all.
struct Window {
  enum Kind {
    kMiddle,         // As many values lie below the window as above it.
    kNearestMedian,  // The values nearest to the median. In a tie, the lower value is taken.
  };

  static Window Trimmed(size_t rows, size_t per_side) { return {kMiddle, rows - 2 * per_side}; }
  static Window Median(size_t rows) { return Trimmed(rows, (rows - 1) / 2); }

  bool Fits(size_t rows) const {
    return count >= 1 && count <= rows && (kind != kMiddle || (rows - count) % 2 == 0);
  }

  Kind kind;
  size_t count;
};

}  // namespace fedagg

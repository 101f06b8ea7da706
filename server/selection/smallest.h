#pragma once

#include <algorithm>
#include <cstddef>
#include <vector>

namespace fedagg {

// Keeps only the `count` smallest items, in no particular order.
template <typename T>
void KeepSmallest(std::vector<T>& items, size_t count) {
  if (count >= items.size()) return;
  const auto end = items.begin() + static_cast<ptrdiff_t>(count);
  std::nth_element(items.begin(), end, items.end());
  items.erase(end, items.end());
}

// Returns the value that would be at `index` after sorting, or the largest value if `index` is too
// large. `values` must not be empty.
inline double NthSmallest(std::vector<double> values, size_t index) {
  const auto nth = values.begin() + static_cast<ptrdiff_t>(std::min(index, values.size() - 1));
  std::ranges::nth_element(values, nth);
  return *nth;
}

}  // namespace fedagg

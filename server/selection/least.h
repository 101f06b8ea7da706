#pragma once

#include <algorithm>
#include <cstddef>
#include <vector>

namespace fedagg {

// Leaves the `count` least of `items`, in no order.
template <typename T>
void KeepLeast(std::vector<T>& items, size_t count) {
  if (count >= items.size()) return;
  const auto end = items.begin() + static_cast<ptrdiff_t>(count);
  std::nth_element(items.begin(), end, items.end());
  items.erase(end, items.end());
}

// The value that would be at `index` if they were sorted, or the last. There must be one.
inline double NthLeast(std::vector<double> values, size_t index) {
  const auto nth = values.begin() + static_cast<ptrdiff_t>(std::min(index, values.size() - 1));
  std::ranges::nth_element(values, nth);
  return *nth;
}

}  // namespace fedagg

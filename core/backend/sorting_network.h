#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>

namespace fedagg {

// Puts the smaller of two elements at `low` and the larger at `high`.
struct Comparator {
  uint32_t low;
  uint32_t high;
};

// Batcher's odd-even merge sort for `size` elements that are already sorted in runs of
// `sorted_run`, a power of two. Comparators are visited depth first, so that an unrolled network
// uses only a few elements at a time.
struct OddEvenMergeSort {
  uint32_t size;
  uint32_t sorted_run = 1;

  template <typename Visit>
  constexpr void ForEachComparator(Visit visit) const {
    Sort(0, std::bit_ceil(size), visit);
  }

  // NOLINTBEGIN(misc-no-recursion): the depth is log2(size).
  template <typename Visit>
  constexpr void Sort(uint32_t first, uint32_t length, Visit& visit) const {
    if (length <= sorted_run) return;
    Sort(first, length / 2, visit);
    if (first + length / 2 >= size) return;
    Sort(first + length / 2, length / 2, visit);
    Merge(first, length, 1, visit);
  }

  // Merges the two halves of the sequence of every `gap`th element. Elements past `size` act as
  // +Inf, and never move.
  template <typename Visit>
  constexpr void Merge(uint32_t first, uint32_t length, uint32_t gap, Visit& visit) const {
    const bool single_pair = 2 * gap == length;
    if (!single_pair) {
      Merge(first, length, 2 * gap, visit);
      Merge(first + gap, length, 2 * gap, visit);
    }
    for (uint32_t low = single_pair ? first : first + gap; low + gap < first + length;
         low += 2 * gap) {
      if (low + gap < size) visit(Comparator{low, low + gap});
    }
  }
  // NOLINTEND(misc-no-recursion)
};

// The comparators as a compile-time constant. Kernels unroll it so that the elements stay in
// registers.
template <uint32_t kSize, uint32_t kSortedRun = 1>
inline constexpr auto kSortingNetwork = [] {
  constexpr size_t kCount = [] {
    size_t count = 0;
    OddEvenMergeSort{kSize, kSortedRun}.ForEachComparator([&](Comparator) { ++count; });
    return count;
  }();
  std::array<Comparator, kCount> network{};
  size_t next = 0;
  OddEvenMergeSort{kSize, kSortedRun}.ForEachComparator(
      [&](Comparator comparator) { network[next++] = comparator; });
  return network;
}();

}  // namespace fedagg

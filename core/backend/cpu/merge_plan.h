#pragma once

#include <vector>

#include "core/backend/backend.h"
#include "core/backend/sorting_network.h"

namespace fedagg::cpu {

// A column is first sorted in groups of rows, each by one unrolled network.
inline constexpr size_t kGroupRows = 32;
// Groups are then merged a block at a time; two blocks fill AVX2's registers.
inline constexpr size_t kBlockRows = 8;

// A sorting network also sorts sorted blocks, if each comparator merges two blocks and splits the
// result. So a few unrolled kernels serve any number of rows.
//
// Returns the merges, between block numbers, that bring the ranks of `window` into place once each
// group is sorted.
std::vector<Comparator> PlanMerges(size_t rows, RankWindow window);

}  // namespace fedagg::cpu

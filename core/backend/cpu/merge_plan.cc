#include "core/backend/cpu/merge_plan.h"

#include <algorithm>

#include "core/base/buffer.h"

namespace fedagg::cpu {

std::vector<Comparator> PlanMerges(size_t rows, RankWindow window) {
  const auto blocks = static_cast<uint32_t>(CeilDiv(rows, kBlockRows));
  std::vector<Comparator> network;
  OddEvenMergeSort{blocks, kGroupRows / kBlockRows}.ForEachComparator(
      [&](Comparator merge) { network.push_back(merge); });

  // Going backwards, keep a merge only if the window depends on one of its blocks.
  std::vector<bool> needed(blocks);
  for (size_t i = 0; i < window.count; ++i) needed[(window.first + i) / kBlockRows] = true;
  std::vector<Comparator> plan;
  std::ranges::reverse(network);
  for (const Comparator merge : network) {
    if (!needed[merge.low] && !needed[merge.high]) continue;
    needed[merge.low] = needed[merge.high] = true;
    plan.push_back(merge);
  }
  std::ranges::reverse(plan);
  return plan;
}

}  // namespace fedagg::cpu

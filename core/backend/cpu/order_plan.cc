#include "core/backend/cpu/order_plan.h"

#include <algorithm>

#include "core/base/buffer.h"

namespace fedagg::cpu {
namespace {

// Plans a sort that puts every rank in place, except the `trimmed` ranks at each end.
SortPlan PlanSort(size_t first_row, size_t rows, size_t trimmed = 0) {
  const auto blocks = static_cast<uint32_t>(CeilDiv(rows, kBlockRows));
  std::vector<Comparator> network;
  OddEvenMergeSort{blocks, kGroupRows / kBlockRows}.ForEachComparator(
      [&](Comparator merge) { network.push_back(merge); });

  // Goes backwards, and keeps a merge only if the wanted ranks depend on one of its blocks.
  std::vector<bool> needed(blocks);
  for (size_t rank = trimmed; rank + trimmed < rows; ++rank) needed[rank / kBlockRows] = true;
  SortPlan plan{first_row, rows};
  std::ranges::reverse(network);
  for (const Comparator merge : network) {
    if (!needed[merge.low] && !needed[merge.high]) continue;
    needed[merge.low] = needed[merge.high] = true;
    plan.merges.push_back(merge);
  }
  std::ranges::reverse(plan.merges);
  return plan;
}

}  // namespace

OrderPlan OrderPlan::For(size_t rows, Window window) {
  if (window.kind == Window::kNearestMedian) return {window, kNearestMedian, {PlanSort(0, rows)}};
  const size_t trimmed = (rows - window.count) / 2;
  const size_t half = rows / 2;
  if (rows <= kBlockRows || (window.count > 2 && 2 * trimmed > half)) {
    return {window, kTrimWhole, {PlanSort(0, rows, trimmed)}};
  }
  return {window,
          window.count > 2 ? kTrimHalves : kMiddleOfHalves,
          {PlanSort(0, rows - half), PlanSort(rows - half, half)}};
}

}  // namespace fedagg::cpu

#include "core/aggregate/statistics.h"

#include <algorithm>
#include <vector>

#include "core/aggregate/integers.h"
#include "core/aggregate/mix.h"

namespace fedagg {
namespace {

// Calls aggregate(rows, out) for each part of each segment that the host can read at once.
template <typename Aggregate>
Status AggregateOnHost(Backend& backend, RowSegments segments, Aggregate aggregate) {
  for (const RowSegment& segment : segments) {
    FEDAGG_TRY(backend.ReadOnHost(segment.rows, [&](const Rows& part, size_t offset) {
      aggregate(part, segment.out + offset);
    }));
  }
  return {};
}

}  // namespace

void CopyOpaqueBlocks(std::span<const Block> blocks) {
  for (const Block& block : blocks) {
    if (!IsOpaque(block.rows.dtype)) continue;
    const std::byte* source =
        block.reference != nullptr ? block.reference : block.rows.data.front();
    std::copy_n(source, block.rows.columns, block.out);
  }
}

Status AggregateStatistics(Backend& backend, std::span<const Block> blocks, Statistic statistic,
                           std::span<const double> weights) {
  CopyOpaqueBlocks(blocks);
  std::vector<RowSegment> floats;
  std::vector<RowSegment> integers;
  for (const Block& block : blocks) {
    if (!block.IsStatistic()) continue;
    (IsFloat(block.rows.dtype) ? floats : integers)
        .push_back({block.rows, block.out, block.on_device});
  }
  if (floats.empty() && integers.empty()) return {};

  if (statistic == Statistic::kMedian) {
    FEDAGG_TRY(AggregateOnHost(backend, integers, IntegerMedian));
    return backend.OrderedMean(floats, nullptr, Window::Median(weights.size()));
  }
  const MeanWeights scaled = FEDAGG_TRY(MeanWeights::Of(weights));
  FEDAGG_TRY(AggregateOnHost(backend, integers, [&](const Rows& rows, std::byte* out) {
    IntegerMean(rows, scaled.each, scaled.total, out);
  }));
  return backend.Combine(floats, scaled.each, scaled.total);
}

}  // namespace fedagg

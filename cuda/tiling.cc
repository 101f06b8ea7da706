#include "cuda/tiling.h"

#include <algorithm>
#include <numeric>

#include "core/base/buffer.h"
#include "cuda/kernels/kernels.h"

namespace fedagg::cuda {

Columns ShardColumns(size_t columns, size_t shard, size_t shards, const TileLimits& limits) {
  const size_t equal = CeilDiv(columns, shards);
  const size_t each =
      RoundUp(equal, equal >= limits.run_columns ? limits.run_columns : kColumnStep);
  return {std::min(shard * each, columns), std::min((shard + 1) * each, columns)};
}

std::vector<Tile> CutIntoTiles(std::span<const Columns> ranges, size_t width, size_t step) {
  const size_t position_step = std::lcm(step, size_t{kSegmentStep});
  std::vector<Tile> tiles(1);
  size_t position = 0;
  size_t offset = 0;
  for (size_t segment = 0; segment < ranges.size(); ++segment) {
    for (Columns remaining = ranges[segment]; remaining.size() > 0;) {
      const size_t available =
          std::min(width - offset, kMaxPositions - std::min(position, kMaxPositions));
      const size_t taken = RoundUp(remaining.size(), kColumnStep) <= available
                               ? remaining.size()
                               : available / step * step;
      if (taken == 0) {
        tiles.emplace_back();
        position = offset = 0;
        continue;
      }
      tiles.back().push_back(
          {segment, {remaining.begin, remaining.begin + taken}, position, offset});
      remaining.begin += taken;
      position += RoundUp(taken, position_step);
      offset += RoundUp(taken, kColumnStep);
    }
  }
  if (tiles.back().empty()) tiles.pop_back();
  return tiles;
}

size_t WidthOf(const Tile& tile) {
  return tile.back().offset + RoundUp(tile.back().columns.size(), kColumnStep);
}

}  // namespace fedagg::cuda

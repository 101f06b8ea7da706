#pragma once

#include <span>
#include <vector>

#include "core/backend/tile_limits.h"

// How columns are divided among devices, and then into tiles.
namespace fedagg::cuda {

// Shares and slices start at a multiple of this many columns, so that their loads are aligned.
inline constexpr size_t kColumnStep = 64;

struct Columns {
  size_t size() const { return end - begin; }

  size_t begin;
  size_t end;
};

// The columns of a row that fall to one device. The last shares may be empty. Shares are whole runs
// if the row is long enough, so that the number of devices does not change a float32 sum.
Columns ShardColumns(size_t columns, size_t shard, size_t shards, const TileLimits& limits);

// The columns of one segment that lie in a tile.
struct Slice {
  size_t segment;
  Columns columns;
  size_t position;  // As in DeviceSegment.
  size_t offset;    // In columns, among the tile's slices when each is padded to kColumnStep.
};

using Tile = std::vector<Slice>;

// Packs a range of each segment into tiles of at most `width` padded columns. A range is cut only
// at multiples of `step` from its start. That is a multiple of kColumnStep, and at most `width`.
std::vector<Tile> CutIntoTiles(std::span<const Columns> ranges, size_t width, size_t step);

// With the padding.
size_t WidthOf(const Tile& tile);

}  // namespace fedagg::cuda

#pragma once

#include <span>
#include <vector>

#include "core/backend/tile_limits.h"

// How columns are divided among devices, and then into tiles.
namespace fedagg::cuda {

// Shards and slices start at a multiple of this many columns, so that their loads are aligned.
inline constexpr size_t kColumnStep = 64;

struct Columns {
  size_t size() const { return end - begin; }

  size_t begin;
  size_t end;
};

// Returns the columns of a row that belong to one device. The last shards may be empty. If the row
// is long enough, shards are multiples of TileLimits::run_columns, so that the number of devices
// does not change a float32 sum.
Columns ShardColumns(size_t columns, size_t shard, size_t shards, const TileLimits& limits);

// The columns of one segment that lie in a tile.
struct Slice {
  size_t segment;
  Columns columns;
  size_t position;  // See DeviceSegment::position.
  size_t offset;    // The slice's first column in the tile, if each slice is padded to kColumnStep.
};

using Tile = std::vector<Slice>;

// Packs one range of each segment into tiles of at most `width` padded columns. A range is cut only
// at multiples of `step` from its start. `step` must be a multiple of kColumnStep, and at most
// `width`.
std::vector<Tile> CutIntoTiles(std::span<const Columns> ranges, size_t width, size_t step);

// Returns the tile's number of columns, including padding.
size_t WidthOf(const Tile& tile);

}  // namespace fedagg::cuda

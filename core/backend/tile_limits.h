#pragma once

#include <cstddef>

namespace fedagg {

// How a GPU divides its work into tiles. Tests use small values, so that small inputs span many
// tiles.
struct TileLimits {
  // The maximum bytes of input in one tile.
  size_t input = size_t{16} << 20;

  // Gram adds in float32 within a run of this many columns, and in float64 across runs. It must be
  // a multiple of 64.
  size_t run_columns = 4096;

  // If true, kernels read registered host memory directly, as they always do on a Jetson.
  bool maps_host_memory = false;

  // The maximum bytes of one row in a tile. Even a single row is split, so that the host can fill
  // one buffer while the other buffer is being copied.
  size_t row() const { return input / 4; }
  size_t scratch() const { return input * 4; }

  // Each copy costs a few microseconds, so copies smaller than this are combined into a larger one.
  size_t small_copy() const { return input / 512; }
};

}  // namespace fedagg

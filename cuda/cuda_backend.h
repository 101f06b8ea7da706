#pragma once

#include <memory>

#include "core/backend/backend.h"

namespace fedagg::cuda {

// How many input values are on the device in one piece.
inline constexpr size_t kDefaultTileValues = size_t{4} << 20;

// Opens the first visible GPU, and fails unless a kernel runs on it.
Result<std::unique_ptr<Backend>> OpenCudaBackend(size_t tile_values = kDefaultTileValues);

}  // namespace fedagg::cuda

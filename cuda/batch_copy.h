#pragma once

#include "cuda/engine.h"

// Many copies between the host and one device. A kernel gathers small arrays into one device
// buffer, or scatters them from it, so that they cross the bus in a single transfer.
namespace fedagg::cuda {

enum class Direction { kToHost, kToDevice };

// Returns when all the copies are complete.
Status CopyMany(Engine& engine, size_t shard, std::span<const ByteCopy> copies,
                Direction direction);

}  // namespace fedagg::cuda

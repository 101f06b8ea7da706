#pragma once

#include <cstdint>

#include "core/base/rope.h"

namespace fedagg {

// Returns the 64-bit XXH3 hash. It detects accidental damage, but not forgery.
uint64_t Checksum(Bytes bytes, uint64_t seed = 0);

// Returns the same hash as if the rope's pieces were joined.
uint64_t Checksum(Rope bytes, uint64_t seed);

}  // namespace fedagg

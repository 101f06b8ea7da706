#pragma once

#include <cstdint>

#include "core/base/rope.h"

namespace fedagg {

// Returns the 64-bit XXH3 hash. It detects accidental damage, but not forgery. For data in several
// pieces, pass the result for each piece as the seed of the next piece.
uint64_t Checksum(Bytes bytes, uint64_t seed = 0);

}  // namespace fedagg

#pragma once

#include <cstdint>

#include "core/base/rope.h"

namespace fedagg {

// XXH3's 64 bits. It finds accidents, not forgeries. To sum several pieces, seed each with the sum
// so far.
uint64_t Checksum(Bytes bytes, uint64_t seed = 0);

}  // namespace fedagg

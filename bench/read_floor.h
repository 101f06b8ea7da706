#pragma once

#include "core/backend/backend.h"

namespace fedagg::bench {

// Reads every value of float32 `rows` once, on all cores, `streams` rows at a time (1, 2, 4 or 8).
// No rule can be faster than the best of those. Returns the sum, so that the work is not dropped.
float ReadOnce(const Rows& rows, size_t streams);

}  // namespace fedagg::bench

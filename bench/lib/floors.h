#pragma once

#include "core/backend/rows.h"

// The least work that a rule could do, on all cores. Each returns something of what it computed, so
// that the work is not dropped.
namespace fedagg::bench {

// Reads the rows once, `streams` at a time: 1, 2, 4 or 8. Which is fastest depends on the machine.
float ReadOnce(const Rows& rows, size_t streams);

// Does `count` float32 multiply-adds, in registers.
float MultiplyAdd(double count);

}  // namespace fedagg::bench

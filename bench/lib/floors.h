#pragma once

#include "core/backend/rows.h"

// Lower bounds for the benchmark: the least work that a rule could do, using all cores. Each
// function returns a value that depends on its work, so that the compiler cannot remove the work.
namespace fedagg::bench {

// Reads every row once, `streams` rows at a time. `streams` is 1, 2, 4 or 8. The fastest choice
// depends on the machine.
float ReadOnce(const Rows& rows, size_t streams);

// Does `count` float32 multiply-adds, in registers.
float MultiplyAdd(double count);

}  // namespace fedagg::bench

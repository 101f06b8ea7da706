#pragma once

#include <span>

#include "core/base/result.h"
#include "core/base/rope.h"
#include "core/tensor/dtype.h"

namespace fedagg {

// Converts floats from dtype `from` to dtype `to`, and writes them to `out`. Each value is rounded
// once, to nearest even. NaNs and infinities are preserved. Fails if a finite value is too large
// for `to`; the message numbers the elements starting at `first`. The memory need not be aligned.
Status ConvertFloats(DType from, Bytes values, DType to, std::span<std::byte> out,
                     size_t first = 0);

}  // namespace fedagg

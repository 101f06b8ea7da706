#pragma once

#include <span>

#include "core/base/result.h"
#include "core/base/rope.h"
#include "core/tensor/dtype.h"

namespace fedagg {

// Writes floats of dtype `from` to `out` as floats of dtype `to`, each rounded once to nearest
// even. A NaN or an infinity stays one. It fails for a finite value that is too large for `to`, and
// numbers the elements from `first` to name it. Neither side needs to be aligned.
Status ConvertFloats(DType from, Bytes values, DType to, std::span<std::byte> out,
                     size_t first = 0);

}  // namespace fedagg

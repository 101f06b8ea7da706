#pragma once

#include <cstddef>

#include "core/tensor/dtype.h"

namespace fedagg::cpu {

// Converts `count` floats to another float dtype, rounding each once. A value that is not finite,
// or that overflows, may come out as either a NaN or an infinity.
void Convert(DType from, const std::byte* values, size_t count, DType to, std::byte* out);

}  // namespace fedagg::cpu

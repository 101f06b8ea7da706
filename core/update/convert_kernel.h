#pragma once

#include <cstddef>

#include "core/tensor/dtype.h"

namespace fedagg::cpu {

// Rounds each of `count` floats once, to another float dtype. A value that is not finite, before or
// after, comes out as a NaN or as an infinity.
void Convert(DType from, const std::byte* values, size_t count, DType to, std::byte* out);

}  // namespace fedagg::cpu

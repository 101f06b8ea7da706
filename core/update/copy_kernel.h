#pragma once

#include <cstddef>

#include "core/base/rope.h"
#include "core/tensor/dtype.h"

namespace fedagg::cpu {

// Copies whole values to `out`, and returns whether they would pass CheckValues. For floats it does
// both in one pass.
bool CopyAndCheck(DType dtype, Bytes values, std::byte* out);

}  // namespace fedagg::cpu

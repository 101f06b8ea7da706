#pragma once

#include "core/base/result.h"
#include "core/base/rope.h"
#include "core/tensor/dtype.h"

namespace fedagg {

struct NotFinite {
  Error AsError() const { return Fail("element {} is {}", element, is_nan ? "NaN" : "infinite"); }

  size_t element;
  bool is_nan;
};

// Succeeds if every float is finite and every bool is 0 or 1; else names the first that is not.
// Elements are numbered from `first`.
Status CheckValues(DType dtype, Bytes values, size_t first = 0);

}  // namespace fedagg

#pragma once

#include <vector>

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
// Elements are numbered from `first`, and a complex number counts as two.
Status CheckValues(DType dtype, Bytes values, size_t first = 0);

// The same, but infinities pass, as a model's masks hold them.
Status CheckValuesAllowingInfinity(DType dtype, Bytes values, size_t first = 0);

// One element of a float or integer dtype, at any alignment. This is for small or rare work: it is
// far slower than a kernel.
double LoadNumber(DType dtype, Bytes values, size_t index);
std::vector<double> LoadNumbers(DType dtype, Bytes values);

// Writes an infinity to one element of a float dtype.
void StoreInfinity(DType dtype, bool negative, std::span<std::byte> values, size_t index);

// The largest finite value of a float dtype.
double LargestOf(DType dtype);

}  // namespace fedagg

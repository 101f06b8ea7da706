#pragma once

#include <vector>

#include "core/base/result.h"
#include "core/base/rope.h"
#include "core/tensor/dtype.h"

namespace fedagg {

// The position of a value that is NaN or infinite.
struct NotFinite {
  Error AsError() const { return Fail("element {} is {}", element, is_nan ? "NaN" : "infinite"); }

  size_t element;
  bool is_nan;
};

// Succeeds if every float is finite and every bool is 0 or 1. Otherwise the error names the first
// bad element. Elements are numbered from `first`, and a complex number counts as two elements.
Status CheckValues(DType dtype, Bytes values, size_t first = 0);

// Like CheckValues, but allows infinities, which a model's masks may hold.
Status CheckValuesAllowingInfinity(DType dtype, Bytes values, size_t first = 0);

// These read elements of a float or integer dtype, at any alignment. They are far slower than a
// kernel, so use them only for small or rare work.
double LoadNumber(DType dtype, Bytes values, size_t index);
std::vector<double> LoadNumbers(DType dtype, Bytes values);

// Writes an infinity to one element of a float dtype.
void StoreInfinity(DType dtype, bool negative, std::span<std::byte> values, size_t index);

// Returns the largest finite value of a float dtype.
double LargestOf(DType dtype);

}  // namespace fedagg

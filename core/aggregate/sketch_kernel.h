#pragma once

#include <cstddef>
#include <span>

#include "core/tensor/dtype.h"

namespace fedagg::cpu {

// Computes sums[i] += signs[i] * (values[i] - origin[i]) in float64. `values` and `origin` are
// floats of `dtype`. Every array has as many elements as `sums`.
void AddSignedDifferences(DType dtype, const std::byte* values, const std::byte* origin,
                          const float* signs, std::span<double> sums);

}  // namespace fedagg::cpu

#pragma once

#include <cstddef>

namespace fedagg::cpu {

// `lower` is the lower triangle of a symmetric matrix, row by row. This adds to `product` the part
// of matrix * vector that comes from the stored rows `begin` to `end`. Each stored entry counts for
// both of its positions, so this writes the first `end` values.
void AddProductOfRows(const double* lower, size_t begin, size_t end, const double* vector,
                      double* product);
void AddProductOfRows(const float* lower, size_t begin, size_t end, const double* vector,
                      double* product);

}  // namespace fedagg::cpu

#pragma once

#include <cstddef>

namespace fedagg {

// A view of a row-major matrix, or of its transpose.
struct MatrixView {
  const float* data;
  size_t rows;
  size_t columns;
  bool transposed = false;

  MatrixView Transposed() const { return {data, columns, rows, !transposed}; }
  float operator()(size_t row, size_t column) const {
    return data[transposed ? column * rows + row : row * columns + column];
  }
};

// Computes c += scale * a * b. `c` is row-major, and `b` must not be transposed.
void MultiplyAdd(float scale, MatrixView a, MatrixView b, float* c);

}  // namespace fedagg

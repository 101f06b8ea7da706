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

// c += scale * a * b, where c is row-major and b is not transposed.
void MultiplyAdd(float scale, MatrixView a, MatrixView b, float* c);

}  // namespace fedagg

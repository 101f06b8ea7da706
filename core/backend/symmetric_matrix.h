#pragma once

#include <cstddef>
#include <vector>

namespace fedagg {

// A matrix that starts at zero. It stores only the lower triangle, so it is exactly symmetric.
class SymmetricMatrix {
 public:
  explicit SymmetricMatrix(size_t size) : size_(size), lower_(size * (size + 1) / 2) {}

  size_t size() const { return size_; }
  double operator()(size_t i, size_t j) const { return lower_[Index(i, j)]; }
  double& operator()(size_t i, size_t j) { return lower_[Index(i, j)]; }

  // Points to entries (i, 0) to (i, i). They are contiguous, and the next row follows them
  // directly.
  const double* row(size_t i) const { return &lower_[Index(i, 0)]; }
  double* row(size_t i) { return &lower_[Index(i, 0)]; }

  SymmetricMatrix& operator+=(const SymmetricMatrix& other) {
    for (size_t k = 0; k < lower_.size(); ++k) lower_[k] += other.lower_[k];
    return *this;
  }

 private:
  static size_t Index(size_t i, size_t j) {
    return i >= j ? i * (i + 1) / 2 + j : j * (j + 1) / 2 + i;
  }

  size_t size_;
  std::vector<double> lower_;
};

}  // namespace fedagg

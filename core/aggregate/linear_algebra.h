#pragma once

#include <span>
#include <vector>

#include "core/backend/symmetric_matrix.h"

// Linear algebra on n x n matrices.
namespace fedagg {

double Dot(std::span<const double> a, std::span<const double> b);
std::vector<double> ElementwiseProduct(std::span<const double> a, std::span<const double> b);

// Uses all cores for a large matrix. The result does not depend on their number.
std::vector<double> Times(const SymmetricMatrix& matrix, std::span<const double> vector);

// The entries of a positive semidefinite matrix, each rounded to seven digits. That is as accurate
// as the Gram matrix of float32 updates. A large matrix of half the size multiplies twice as fast.
class RoundedMatrix {
 public:
  explicit RoundedMatrix(const SymmetricMatrix& matrix);

  std::vector<double> Times(std::span<const double> vector) const;

 private:
  // Entry (i, j) is stored divided by scales_[i] * scales_[j], so that it fits a float.
  std::vector<double> scales_;
  std::vector<float> lower_;
};

SymmetricMatrix Submatrix(const SymmetricMatrix& matrix, std::span<const size_t> indices);

// Converts inner products around any origin to inner products around the weighted mean. `shares`
// are the weights, and sum to one.
SymmetricMatrix AboutMean(SymmetricMatrix gram, std::span<const double> shares);

}  // namespace fedagg

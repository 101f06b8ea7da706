#pragma once

#include <limits>
#include <span>
#include <vector>

#include "core/backend/symmetric_matrix.h"

// Linear algebra on n x n matrices. Eigen is slow to compile, so only the .cc file includes it.
namespace fedagg {

double Dot(std::span<const double> a, std::span<const double> b);
std::vector<double> Times(const SymmetricMatrix& matrix, std::span<const double> vector);
SymmetricMatrix Submatrix(const SymmetricMatrix& matrix, std::span<const size_t> indices);

// Converts inner products around any origin to inner products around the weighted mean. `shares`
// are the weights, and sum to one.
SymmetricMatrix AboutMean(SymmetricMatrix gram, std::span<const double> shares);

struct Eigenpair {
  double value;
  std::vector<double> vector;
};

// Returns the largest eigenvalue of a positive semidefinite matrix, to about twelve digits, and its
// eigenvector. The search stops early once the eigenvalue is known to be at least `threshold`. The
// value is then only a lower bound, which is itself at least `threshold`.
Eigenpair TopEigenpair(const SymmetricMatrix& matrix,
                       double threshold = std::numeric_limits<double>::infinity());

}  // namespace fedagg

#pragma once

#include <functional>
#include <limits>
#include <span>
#include <vector>

#include "core/backend/symmetric_matrix.h"

namespace fedagg {

// A positive semidefinite matrix that need not be stored.
struct LinearMap {
  size_t size;
  double largest_diagonal;
  std::function<std::vector<double>(std::span<const double>)> times;
};

struct Eigenpair {
  double value;
  std::vector<double> vector;
};

// Returns the largest eigenvalue of a positive semidefinite matrix, to about twelve digits, and its
// eigenvector. The search stops early once the eigenvalue is known to be at least `threshold`. The
// value is then only a lower bound, which is itself at least `threshold`.
Eigenpair TopEigenpair(const LinearMap& matrix,
                       double threshold = std::numeric_limits<double>::infinity());
Eigenpair TopEigenpair(const SymmetricMatrix& matrix, double threshold);

}  // namespace fedagg

// Uses Lanczos's method, which reduces the matrix to a tridiagonal one, a row at each step. It is
// exact after n steps, and usually needs far fewer for one eigenvalue. A full decomposition would
// take seconds for a thousand updates, and rules call this many times.

#include "core/aggregate/eigenpair.h"

#include <algorithm>
#include <cmath>

#include <Eigen/Core>

#include "core/aggregate/linear_algebra.h"
#include "core/math/random.h"

namespace fedagg {
namespace {

// A symmetric matrix with positive entries beside the diagonal. beside[i] is in rows i and i + 1.
struct Tridiagonal {
  // Computes the pivots of shift * I - matrix. They are all positive if, and only if, `shift` is
  // above every eigenvalue.
  bool HasPositivePivots(double shift, std::vector<double>& pivots) const {
    for (size_t i = 0; i < diagonal.size(); ++i) {
      pivots[i] = shift - diagonal[i] - (i > 0 ? beside[i - 1] * beside[i - 1] / pivots[i - 1] : 0);
      if (!(pivots[i] > 0)) return false;
    }
    return true;
  }

  // Finds the eigenvalue by bisection, and the eigenvector by inverse iteration. The largest
  // diagonal entry must be of the order of 1.
  Eigenpair TopEigenpair() const {
    const size_t size = diagonal.size();
    std::vector<double> pivots(size);
    double low = std::ranges::max(diagonal);
    double high = low + 2 * std::ranges::max(beside) + 1;
    while (high - low > 1e-15 * std::max(std::abs(low), 1.0)) {
      const double middle = (low + high) / 2;
      (HasPositivePivots(middle, pivots) ? high : low) = middle;
    }
    HasPositivePivots(high, pivots);

    std::vector<double> vector(size, 1);
    for (int pass = 0; pass < 2; ++pass) {
      for (size_t i = 1; i < size; ++i) vector[i] += beside[i - 1] * vector[i - 1] / pivots[i - 1];
      for (size_t i = size; i-- > 0;) {
        vector[i] = (vector[i] + (i + 1 < size ? beside[i] * vector[i + 1] : 0)) / pivots[i];
      }
      const double norm = std::sqrt(Dot(vector, vector));
      for (double& value : vector) value /= norm;
    }
    return {low, std::move(vector)};
  }

  std::vector<double> diagonal;
  std::vector<double> beside;  // Its last entry is outside the matrix.
};

}  // namespace

Eigenpair TopEigenpair(const LinearMap& matrix, double threshold) {
  // With a relative gap g to the next eigenvalue, the eigenvector's error is about kMaxResidual /
  // g. The eigenvalue's error is kMaxResidual times smaller still.
  constexpr double kMaxResidual = 1e-9;
  constexpr double kNegligible = 1e-12;
  constexpr size_t kStepsPerCheck = 4;
  const double scale = matrix.largest_diagonal;
  if (scale < std::numeric_limits<double>::min()) return {0, std::vector<double>(matrix.size)};

  const auto size = static_cast<Eigen::Index>(matrix.size);
  Eigen::VectorXd next(size);
  for (Random random(1); double& value : next) value = random.Uniform(-1, 1);
  Eigen::MatrixXd basis(size, std::min<Eigen::Index>(size, 64));
  Tridiagonal reduced;
  for (Eigen::Index last = 0;; ++last) {
    if (last == basis.cols()) basis.conservativeResize(size, std::min(size, 2 * last));
    basis.col(last) = next.normalized();
    const std::vector<double> product = matrix.times({&basis(0, last), matrix.size});
    next = Eigen::Map<const Eigen::VectorXd>(product.data(), size) / scale;
    reduced.diagonal.push_back(next.dot(basis.col(last)));
    next -= reduced.diagonal.back() * basis.col(last);
    if (last > 0) next -= reduced.beside.back() * basis.col(last - 1);
    // In exact arithmetic this would subtract nothing.
    const auto known = basis.leftCols(last + 1);
    next -= known * (known.transpose() * next);
    reduced.beside.push_back(next.norm());
    const bool exhausted = last + 1 == size || !(reduced.beside.back() > kNegligible);
    if (!exhausted && reduced.diagonal.size() % kStepsPerCheck != 0) continue;

    const auto [value, weights] = reduced.TopEigenpair();
    const double residual = reduced.beside.back() * weights.back();
    if (!exhausted && residual > kMaxResidual * value && value * scale < threshold) continue;
    const Eigen::VectorXd vector =
        known * Eigen::Map<const Eigen::VectorXd>(weights.data(), last + 1);
    return {value * scale, {vector.begin(), vector.end()}};
  }
}

Eigenpair TopEigenpair(const SymmetricMatrix& matrix, double threshold) {
  LinearMap map{matrix.size(), 0,
                [&](std::span<const double> vector) { return Times(matrix, vector); }};
  for (size_t i = 0; i < map.size; ++i) {
    map.largest_diagonal = std::max(map.largest_diagonal, matrix(i, i));
  }
  return TopEigenpair(map, threshold);
}

}  // namespace fedagg

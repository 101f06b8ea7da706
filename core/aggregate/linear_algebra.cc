#include "core/aggregate/linear_algebra.h"

#include <algorithm>
#include <bit>

#include <Eigen/Eigenvalues>

#include "core/math/random.h"

namespace fedagg {
namespace {

using Eigen::Index;
using Eigen::VectorXd;

Eigen::Map<const VectorXd> View(std::span<const double> values) {
  return {values.data(), static_cast<Index>(values.size())};
}

VectorXd Product(const SymmetricMatrix& matrix, const Eigen::Ref<const VectorXd>& vector) {
  VectorXd product = VectorXd::Zero(vector.size());
  for (Index i = 0; i < vector.size(); ++i) {
    const Eigen::Map<const VectorXd> row(matrix.row(i), i + 1);
    product.head(i) += vector[i] * row.head(i);
    product[i] = row.dot(vector.head(i + 1));
  }
  return product;
}

}  // namespace

double Dot(std::span<const double> a, std::span<const double> b) { return View(a).dot(View(b)); }

std::vector<double> Times(const SymmetricMatrix& matrix, std::span<const double> vector) {
  const VectorXd product = Product(matrix, View(vector));
  return {product.begin(), product.end()};
}

SymmetricMatrix Submatrix(const SymmetricMatrix& matrix, std::span<const size_t> indices) {
  SymmetricMatrix part(indices.size());
  for (size_t i = 0; i < indices.size(); ++i) {
    for (size_t j = 0; j <= i; ++j) part(i, j) = matrix(indices[i], indices[j]);
  }
  return part;
}

SymmetricMatrix AboutMean(SymmetricMatrix gram, std::span<const double> shares) {
  const std::vector<double> with_mean = Times(gram, shares);
  const double mean_square = Dot(shares, with_mean);
  for (size_t i = 0; i < gram.size(); ++i) {
    for (size_t j = 0; j <= i; ++j) gram(i, j) += mean_square - (with_mean[i] + with_mean[j]);
  }
  return gram;
}

// Uses Lanczos's method. It is exact after n steps, and seldom needs fifty for one eigenvalue. A
// full decomposition would take seconds for a thousand updates, and rules call this many times.
Eigenpair TopEigenpair(const SymmetricMatrix& matrix, double threshold) {
  constexpr double kTolerance = 1e-12;
  const auto size = static_cast<Index>(matrix.size());
  double scale = 0;
  for (Index i = 0; i < size; ++i) scale = std::max(scale, matrix(i, i));
  if (scale < std::numeric_limits<double>::min()) return {0, std::vector<double>(size)};

  VectorXd next(size);
  for (Random random(1); double& value : next) value = random.Uniform(-1, 1);
  std::vector<VectorXd> basis;
  VectorXd diagonal(size);
  VectorXd off_diagonal(size);
  Eigen::SelfAdjointEigenSolver<Eigen::MatrixXd> solver;
  for (Index last = 0;; ++last) {
    basis.push_back(next.normalized());
    next = Product(matrix, basis.back()) / scale;
    diagonal[last] = next.dot(basis.back());
    for (int pass = 0; pass < 2; ++pass) {  // One pass leaves too much rounding error.
      for (const VectorXd& known : basis) next -= known.dot(next) * known;
    }
    off_diagonal[last] = next.norm();
    const bool exhausted = last + 1 == size || off_diagonal[last] <= kTolerance;
    if (!exhausted && (last < 3 || !std::has_single_bit(basis.size()))) continue;

    solver.computeFromTridiagonal(diagonal.head(last + 1), off_diagonal.head(last));
    const double value = solver.eigenvalues()[last];
    const double residual = std::abs(off_diagonal[last] * solver.eigenvectors()(last, last));
    if (!exhausted && residual > kTolerance * value && value * scale < threshold) continue;

    VectorXd vector = VectorXd::Zero(size);
    for (Index k = 0; k <= last; ++k) vector += solver.eigenvectors()(k, last) * basis[k];
    return {value * scale, {vector.begin(), vector.end()}};
  }
}

}  // namespace fedagg

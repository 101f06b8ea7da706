#include "core/aggregate/linear_algebra.h"

#include <oneapi/tbb/parallel_for.h>
#include <oneapi/tbb/partitioner.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <functional>
#include <numeric>

#include "core/aggregate/matrix_kernel.h"

namespace fedagg {
namespace {

template <typename T>
std::vector<double> TimesLowerTriangle(const T* lower, std::span<const double> vector) {
  constexpr size_t kEntriesPerPart = size_t{1} << 15;
  constexpr size_t kMaxParts = 4;
  constexpr size_t kRowStep = 8;  // The kernel is fastest from a multiple of its vector's length.
  const size_t size = vector.size();
  const size_t parts =
      std::clamp<size_t>(std::bit_floor(size * size / 2 / kEntriesPerPart), 1, kMaxParts);
  std::vector<double> product(size);
  if (parts == 1) {
    cpu::AddProductOfRows(lower, 0, size, vector.data(), product.data());
    return product;
  }

  // Later rows are longer, so this gives each part about the same number of entries.
  const auto first_row = [&](size_t part) {
    const double share = static_cast<double>(part) / static_cast<double>(parts);
    const auto row = static_cast<size_t>(static_cast<double>(size) * std::sqrt(share));
    return part == parts ? size : row - row % kRowStep;
  };
  std::vector<std::vector<double>> partial(parts);
  const auto multiply = [&](size_t part) {
    partial[part].resize(first_row(part + 1));
    cpu::AddProductOfRows(lower, first_row(part), first_row(part + 1), vector.data(),
                          partial[part].data());
  };
  // With static parts, a core finds its rows in its own cache when this is called again.
  tbb::parallel_for(size_t{0}, parts, multiply, tbb::static_partitioner());
  for (const std::vector<double>& sums : partial) {
    std::ranges::transform(sums, product, product.begin(), std::plus());
  }
  return product;
}

}  // namespace

double Dot(std::span<const double> a, std::span<const double> b) {
  return std::transform_reduce(a.begin(), a.end(), b.begin(), 0.0);
}

std::vector<double> ElementwiseProduct(std::span<const double> a, std::span<const double> b) {
  std::vector<double> products(a.size());
  std::ranges::transform(a, b, products.begin(), std::multiplies());
  return products;
}

std::vector<double> Times(const SymmetricMatrix& matrix, std::span<const double> vector) {
  return vector.empty() ? std::vector<double>() : TimesLowerTriangle(matrix.row(0), vector);
}

RoundedMatrix::RoundedMatrix(const SymmetricMatrix& matrix) {
  std::vector<double> inverses;
  lower_.reserve(matrix.size() * (matrix.size() + 1) / 2);
  for (size_t i = 0; i < matrix.size(); ++i) {
    // A power of two changes no digit.
    scales_.push_back(matrix(i, i) > 0 ? std::ldexp(1, std::ilogb(matrix(i, i)) / 2) : 0);
    inverses.push_back(scales_[i] > 0 ? 1 / scales_[i] : 0);
    for (size_t j = 0; j <= i; ++j) {
      lower_.push_back(static_cast<float>(matrix.row(i)[j] * inverses[i] * inverses[j]));
    }
  }
}

std::vector<double> RoundedMatrix::Times(std::span<const double> vector) const {
  return ElementwiseProduct(TimesLowerTriangle(lower_.data(), ElementwiseProduct(vector, scales_)),
                            scales_);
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

}  // namespace fedagg

#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/base/result.h"
#include "core/tensor/dtype.h"

namespace fedagg {

// The same range of columns from each of n >= 1 updates, in host memory. Each row is aligned to
// its dtype and no further. Rows may repeat, and there may be no columns.
struct Rows {
  DType dtype;
  std::span<const std::byte* const> data;
  size_t columns;

  size_t count() const { return data.size(); }
};

// The rows whose weight is not zero. The others are skipped, not multiplied: 0 * Inf is NaN.
struct WeightedRows {
  WeightedRows(const Rows& rows, std::span<const double> all_weights) {
    FEDAGG_CHECK(all_weights.size() == rows.count());
    for (size_t i = 0; i < rows.count(); ++i) {
      if (all_weights[i] == 0) continue;
      data.push_back(rows.data[i]);
      weights.push_back(all_weights[i]);
    }
  }

  std::vector<const std::byte*> data;
  std::vector<double> weights;
};

// Ranks `first` to `first + count - 1` of a sorted column; the smallest value has rank 0.
struct RankWindow {
  size_t first;
  size_t count;
};

// Squared distances between n rows: zero on the diagonal, and exactly symmetric by construction.
class DistanceMatrix {
 public:
  explicit DistanceMatrix(size_t size) : size_(size), below_diagonal_(size * (size - 1) / 2) {}

  size_t size() const { return size_; }
  double operator()(size_t i, size_t j) const { return i == j ? 0 : below_diagonal_[Index(i, j)]; }

  // `i` and `j` differ.
  void Add(size_t i, size_t j, double distance) { below_diagonal_[Index(i, j)] += distance; }
  void Add(const DistanceMatrix& other) {
    for (size_t k = 0; k < below_diagonal_.size(); ++k) {
      below_diagonal_[k] += other.below_diagonal_[k];
    }
  }

 private:
  static size_t Index(size_t i, size_t j) {
    return i > j ? i * (i - 1) / 2 + j : j * (j - 1) / 2 + i;
  }

  size_t size_;
  std::vector<double> below_diagonal_;
};

// A weighted sum of rows that arrive one by one, kept in float64 in the back end's own memory. It
// must not outlive its back end. After an error it needs Reset.
class RunningSum {
 public:
  virtual ~RunningSum() = default;

  // Adds weight * row. The row is not needed afterwards, and is not read if `weight` is zero.
  virtual Status Add(const std::byte* row, double weight) = 0;

  // Writes sum / divisor, rounded once to the dtype.
  virtual Status Read(double divisor, std::byte* out) = 0;

  // Returns to zero, and keeps the memory.
  virtual void Reset() = 0;
};

// The work that grows with the size of the model. Rules are host code over these primitives.
//
// The dtype is a float. Every value that is read must be finite, and every result within the
// dtype's range, as a mean is; otherwise the output is unspecified, though still written safely.
// `out` is one row of the input's dtype in host memory, and is unspecified after an error. A call
// returns when its work is done, and the same input always gives the same bits. One thread at a
// time may use a back end and its sums, not always the same one.
class Backend {
 public:
  virtual ~Backend() = default;

  // "cpu" or "cuda".
  virtual std::string_view name() const = 0;

  // What does the work, for the log: "AVX2, 8 threads", or the card.
  virtual std::string Describe() const = 0;

  // out = the sum of weights[i] * row i, over `divisor`, taken in float64 and rounded once. A row
  // whose weight is zero is not read.
  virtual Status Combine(const Rows& rows, std::span<const double> weights, double divisor,
                         std::byte* out) = 0;

  // Combine for rows that are never all in memory. The sum starts at zero.
  virtual Result<std::unique_ptr<RunningSum>> NewRunningSum(DType dtype, size_t columns) = 0;

  // Adds the squared distance of each pair of rows to `sums`, which has rows.count() rows. Each is
  // within 1e-5 of the truth, relatively, however close the pair is and however large the other
  // rows are; equal rows give exactly zero, and differences below 1e-18 may. A distance that
  // overflows float64 is +Inf, never NaN.
  virtual Status Distances(const Rows& rows, DistanceMatrix& sums) = 0;

  // Per column, the mean of a non-empty window of the sorted values, taken in float64 and rounded
  // once. It never overflows, and lies between the window's first and last value.
  virtual Status OrderedMean(const Rows& rows, RankWindow window, std::byte* out) = 0;
};

}  // namespace fedagg

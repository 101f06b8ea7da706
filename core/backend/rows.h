#pragma once

#include <compare>
#include <cstddef>
#include <span>
#include <vector>

#include "core/base/check.h"
#include "core/tensor/dtype.h"

// What the primitives read.
namespace fedagg {

// The same range of columns from each of n updates. In host memory rows need no alignment. They may
// repeat, and there may be no columns.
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

struct Term {
  size_t row;
  double weight;

  auto operator<=>(const Term&) const = default;
};

// A weighted sum of rows. With no terms it is zero.
using Mix = std::vector<Term>;

inline bool IsOneRow(const Mix& mix) { return mix.size() == 1 && mix.front().weight == 1; }

// Row i is distinct[of_row[i]], so that rows that are the same are computed once.
struct Mixing {
  std::vector<Mix> distinct;
  std::vector<size_t> of_row;
};

// Rows that a back end makes from others as it goes, a few columns at a time. Each value is summed
// in float64, then rounded to float32 unless the dtype is float64.
struct MixedRows {
  MixedRows(const Rows& rows, const Mixing* how = nullptr) : source(rows), mixing(how) {}

  size_t count() const { return mixing != nullptr ? mixing->of_row.size() : source.count(); }

  Rows source;
  const Mixing* mixing;  // Null for the source as it is.
};

}  // namespace fedagg

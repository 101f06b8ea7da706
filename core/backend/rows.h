#pragma once

#include <compare>
#include <cstddef>
#include <span>
#include <vector>

#include "core/base/check.h"
#include "core/tensor/dtype.h"

// The input types of the primitives in backend.h.
namespace fedagg {

// The same range of columns from each of n updates. Rows in host memory need no alignment. A row
// may appear more than once, and `columns` may be zero.
struct Rows {
  DType dtype;
  std::span<const std::byte* const> data;
  size_t columns;

  size_t count() const { return data.size(); }
};

// One array of a model: its input rows, and the output row if the primitive writes one.
struct RowSegment {
  Rows rows;
  std::byte* out = nullptr;
  // Set this if all the addresses are known to be on the back end's device. The back end then skips
  // its lookup of each address.
  bool on_device = false;
};

// The arrays of a model. They have the same number of rows, but may differ in dtype.
using RowSegments = std::span<const RowSegment>;

// The rows whose weight is not zero. The other rows must be skipped, because 0 * Inf is NaN.
struct WeightedRows {
  WeightedRows(RowSegments all, std::span<const double> all_weights)
      : segments(all.begin(), all.end()) {
    for (const double weight : all_weights) {
      if (weight != 0) weights.push_back(weight);
    }
    addresses.reserve(segments.size() * weights.size());
    for (RowSegment& segment : segments) {
      FEDAGG_CHECK(all_weights.size() == segment.rows.count());
      for (size_t i = 0; i < all_weights.size(); ++i) {
        if (all_weights[i] != 0) addresses.push_back(segment.rows.data[i]);
      }
      segment.rows.data = std::span(addresses).last(weights.size());
    }
  }
  WeightedRows(const WeightedRows&) = delete;
  WeightedRows& operator=(const WeightedRows&) = delete;

  std::vector<RowSegment> segments;
  std::vector<double> weights;
  std::vector<const std::byte*> addresses;  // The rows of `segments` point into this vector.
};

// One term of a Mix: weight * row.
struct Term {
  size_t row;
  double weight;

  auto operator<=>(const Term&) const = default;
};

// A weighted sum of rows. With no terms it is zero.
using Mix = std::vector<Term>;

inline bool IsOneRow(const Mix& mix) { return mix.size() == 1 && mix.front().weight == 1; }

// Describes mixed rows. Row i is distinct[of_row[i]], so equal rows are computed only once.
struct Mixing {
  std::vector<Mix> distinct;
  std::vector<size_t> of_row;
};

// Rows that a back end computes from the source rows, a few columns at a time, as it needs them.
// Each value is summed in float64, and then rounded to float32 unless the dtype is float64.
struct MixedRows {
  MixedRows(const Rows& rows, const Mixing* row_mixing = nullptr)
      : source(rows), mixing(row_mixing) {}

  size_t count() const { return mixing != nullptr ? mixing->of_row.size() : source.count(); }

  Rows source;
  const Mixing* mixing;  // If null, the source rows are used unchanged.
};

}  // namespace fedagg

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

// One array of a model: its rows, and the row for its result if the primitive writes one.
struct RowSegment {
  Rows rows;
  std::byte* out = nullptr;
  // The caller knows that all of these are addresses on the back end's device. The back end then
  // does not ask about each one.
  bool on_device = false;
};

// The arrays of a model. They have the same number of rows, but may differ in dtype.
using RowSegments = std::span<const RowSegment>;

// The rows whose weight is not zero. The others are skipped, not multiplied: 0 * Inf is NaN.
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
  std::vector<const std::byte*> addresses;  // The segments refer to these.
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
  MixedRows(const Rows& rows, const Mixing* row_mixing = nullptr)
      : source(rows), mixing(row_mixing) {}

  size_t count() const { return mixing != nullptr ? mixing->of_row.size() : source.count(); }

  Rows source;
  const Mixing* mixing;  // Null for the source as it is.
};

}  // namespace fedagg

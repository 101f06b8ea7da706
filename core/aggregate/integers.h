#pragma once

#include <memory>

#include "core/backend/backend.h"

// Aggregates integer and bool tensors, such as counters, indices and masks. They are small, and
// float arithmetic would corrupt large values, so they stay on the host with every back end. Ties
// round to even.
namespace fedagg {

// The weighted mean of rows that arrive one at a time. Where all rows have the same value, the
// result is exact, however large that value is.
class IntegerSum {
 public:
  static std::unique_ptr<IntegerSum> Make(DType dtype, size_t columns);

  virtual ~IntegerSum() = default;

  virtual void Add(const std::byte* row, double weight) = 0;
  virtual void ReadMean(double total_weight, std::byte* out) const = 0;
  virtual void Reset() = 0;
};

void IntegerMean(const Rows& rows, std::span<const double> weights, double total, std::byte* out);
void IntegerMedian(const Rows& rows, std::byte* out);

}  // namespace fedagg

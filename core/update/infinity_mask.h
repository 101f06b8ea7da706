#pragma once

#include <span>
#include <vector>

#include "core/base/result.h"
#include "core/base/rope.h"
#include "core/tensor/dtype.h"

namespace fedagg {

// How values that are no weights are aggregated.
enum class Statistic { kWeightedMean, kMedian };

// The elements at which one tensor of a model is infinite, as an attention mask is.
//
// Kernels take only finite values, so these elements are zero while a round is aggregated, and are
// filled in afterwards. No step can be measured from an infinity, so they count as statistics.
class InfinityMask {
 public:
  // What one update had at those elements. `values` is empty if it kept every infinity.
  struct Extracted {
    std::span<const double> values;
    double weight;
  };

  // `dtype` is a float.
  static InfinityMask Of(DType dtype, Bytes values);

  // The infinities that more than half of `total` updates have. The others have none.
  static InfinityMask OfMajority(DType dtype, std::span<const Bytes> updates, size_t total);

  bool empty() const { return runs_.empty(); }
  uint64_t Digest() const;

  // Sets the elements to zero and returns what they held, or nothing if all were the mask's own
  // infinities. A NaN or the opposite infinity stays in place, for the check of values to name.
  std::vector<double> Extract(std::span<std::byte> values) const;

  // Writes the statistic of the updates' values to those elements of the aggregate.
  Status Restore(std::span<const Extracted> updates, Statistic statistic,
                 std::span<std::byte> aggregate) const;

 private:
  struct Run {
    size_t begin;
    size_t end;
    double value;
  };

  explicit InfinityMask(DType dtype) : dtype_(dtype) {}

  void Append(size_t element, double value);

  DType dtype_;
  std::vector<Run> runs_;
};

}  // namespace fedagg

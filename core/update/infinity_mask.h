#pragma once

#include <span>
#include <vector>

#include "core/base/result.h"
#include "core/base/rope.h"
#include "core/tensor/dtype.h"

namespace fedagg {

// How values that are not trained weights are aggregated.
enum class Statistic { kWeightedMean, kMedian };

// The elements at which one tensor of a model is infinite, as in an attention mask.
//
// Kernels take only finite values, so these elements are set to zero while a round is aggregated,
// and are filled in afterwards. A step from an infinity has no length, so the elements are
// aggregated as statistics.
class InfinityMask {
 public:
  // The values of one update at these elements. `values` is empty if the update kept every
  // infinity.
  struct Extracted {
    std::span<const double> values;
    double weight;
  };

  // `dtype` must be a float dtype.
  static InfinityMask Of(DType dtype, Bytes values);

  // Finds the infinities that more than half of `total` updates share. Updates that have no
  // infinity may be omitted from `updates`.
  static InfinityMask OfMajority(DType dtype, std::span<const Bytes> updates, size_t total);

  bool empty() const { return runs_.empty(); }
  uint64_t Digest() const;

  // Sets the elements to zero, and returns their old values. The result is empty if all of them
  // were the mask's own infinities. A NaN or an infinity of the other sign stays in place, so that
  // the later check of values reports it.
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

#pragma once

#include <map>
#include <vector>

#include "core/tensor/model.h"
#include "core/update/infinity_mask.h"

namespace fedagg {

// By tensor, what an update had where the model is infinite, if that was not the same infinity.
using ReplacedInfinities = std::map<size_t, std::vector<double>>;

// Why an update that changes a tensor of an opaque dtype is refused.
Error ChangedOpaqueTensor(const Schema& schema, size_t tensor);

// The values of a global model that kernels never see: its infinities, and its tensors of opaque
// dtypes. This is small, so an open task can keep it without keeping the model.
class FixedValues {
 public:
  struct Weighted {
    ReplacedInfinities replaced;
    double weight;
  };

  static FixedValues Of(const Model& model);

  bool has_infinities() const { return !masks_.empty(); }

  // Readies a model of the same schema for the kernels, as InfinityMask::Extract does. It fails if
  // an opaque tensor differs.
  Result<ReplacedInfinities> Extract(Model& update) const;

  Status Restore(std::span<const Weighted> updates, Statistic statistic, Model& aggregate) const;

 private:
  std::map<size_t, InfinityMask> masks_;  // By tensor.
  std::map<size_t, uint64_t> checksums_;  // Of the opaque tensors.
};

}  // namespace fedagg

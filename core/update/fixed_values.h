#pragma once

#include <map>
#include <vector>

#include "core/tensor/model.h"
#include "core/update/infinity_mask.h"

namespace fedagg {

// The values that an update has where the global model is infinite, by tensor. A tensor is listed
// only if the update changed at least one of its infinities.
using ReplacedInfinities = std::map<size_t, std::vector<double>>;

// The error for an update that changes a tensor of an opaque dtype.
Error ChangedOpaqueTensor(const Schema& schema, size_t tensor);

// The values of a global model that kernels never see: its infinities, and its tensors of opaque
// dtypes. This object is small, so an open task can keep it without keeping the whole model.
class FixedValues {
 public:
  struct Weighted {
    ReplacedInfinities replaced;
    double weight;
  };

  static FixedValues Of(const Model& model);

  bool has_infinities() const { return !masks_.empty(); }

  // Prepares a model of the same schema for the kernels, as InfinityMask::Extract does. Fails if an
  // opaque tensor differs from the global model's.
  Result<ReplacedInfinities> Extract(Model& update) const;

  // Fills in the elements of `aggregate` where the global model is infinite, as
  // InfinityMask::Restore does.
  Status Restore(std::span<const Weighted> updates, Statistic statistic, Model& aggregate) const;

 private:
  std::map<size_t, InfinityMask> masks_;  // By tensor.
  std::map<size_t, uint64_t> checksums_;  // The checksum of each opaque tensor.
};

}  // namespace fedagg

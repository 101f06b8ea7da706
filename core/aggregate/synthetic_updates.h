#pragma once

#include <memory>
#include <vector>

#include "core/aggregate/aggregate_finite.h"
#include "core/tensor/model.h"

namespace fedagg {

// Generated updates for benchmarks. They share a model whose weights are about 0.05 in size, and
// add steps of about 0.001. The first few updates are attackers, whose steps are a hundred times as
// long.
class SyntheticUpdates {
 public:
  // Fails if the updates would not fit this machine's memory. Make does this check too.
  static Status CheckFits(DType dtype, size_t clients, size_t size);

  // Makes updates that have one tensor of `size` values.
  static Result<SyntheticUpdates> Make(DType dtype, size_t clients, size_t size, size_t attackers);

  // Makes updates with the tensors of `schema`, flattened. All tensors are shortened by the same
  // factor until an update has about `max_bytes`.
  static Result<SyntheticUpdates> Like(const Schema& schema, size_t clients, size_t max_bytes);

  std::span<const SealedModel> updates() const { return std::span(models_).first(rows_.size()); }
  const SealedModel& reference() const { return models_.back(); }

  // These two methods need updates of one tensor. The round's reference is the shared model, and
  // its weights are unequal.
  Rows rows() const;
  RawRound round() const;

 private:
  static Result<SyntheticUpdates> Of(std::vector<TensorSpec> tensors, size_t clients,
                                     size_t attackers);

  std::vector<SealedModel> models_;  // The updates, then the shared model.
  std::vector<const std::byte*> rows_;
};

}  // namespace fedagg

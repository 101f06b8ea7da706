#pragma once

#include <memory>
#include <vector>

#include "core/aggregate/aggregate_finite.h"
#include "core/tensor/model.h"

namespace fedagg {

// Made-up updates, for timing: a shared model of weights near 0.05, and steps near
// 0.001. The first few are attackers, whose steps are a hundred times as long.
class SyntheticUpdates {
 public:
  // Fails if they would not fit this machine's memory, as Make does.
  static Status CheckFits(DType dtype, size_t clients, size_t size);

  // Of one tensor.
  static Result<SyntheticUpdates> Make(DType dtype, size_t clients, size_t size, size_t attackers);

  // Of the schema's tensors, flat, and all shortened alike until an update has about `most_bytes`.
  static Result<SyntheticUpdates> Like(const Schema& schema, size_t clients, size_t most_bytes);

  std::span<const SealedModel> updates() const { return std::span(models_).first(rows_.size()); }
  const SealedModel& reference() const { return models_.back(); }

  // These two need a workload of one tensor. The round's reference is the shared model, and its
  // weights are unequal.
  Rows rows() const;
  RawRound round() const;

 private:
  static Result<SyntheticUpdates> Of(std::vector<TensorSpec> tensors, size_t clients,
                                     size_t attackers);

  std::vector<SealedModel> models_;  // The updates, then the shared model.
  std::vector<const std::byte*> rows_;
};

}  // namespace fedagg

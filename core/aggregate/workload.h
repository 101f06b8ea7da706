#pragma once

#include <memory>
#include <vector>

#include "core/aggregate/screening.h"
#include "core/tensor/model.h"

namespace fedagg {

// Made-up updates of one tensor, for timing: a shared model of weights near 0.05, and steps near
// 0.001. The first few are attackers, whose steps are a hundred times as long.
class Workload {
 public:
  // Fails if they would not fit this machine's memory, as Make does.
  static Status CheckFits(DType dtype, size_t clients, size_t size);

  static Result<Workload> Make(DType dtype, size_t clients, size_t size, size_t attackers);

  std::span<const SealedModel> updates() const { return std::span(models_).first(rows_.size()); }
  const SealedModel& reference() const { return models_.back(); }

  Rows rows() const;

  // With the shared model as the reference, and unequal weights.
  RawRound round() const;

 private:
  std::vector<SealedModel> models_;  // The updates, then the shared model.
  std::vector<const std::byte*> rows_;
};

}  // namespace fedagg

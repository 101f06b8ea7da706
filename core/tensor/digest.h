#pragma once

#include <cstdint>

#include "core/tensor/tensor_views.h"

namespace fedagg {

// Returns a checksum of the tensors' names, types and values, in order. Checkpoints store this
// checksum, so the way it is computed must never change.
uint64_t Digest(const TensorViews& tensors);

inline uint64_t Digest(const Model& model) { return Digest(TensorViews::Of(model)); }

// Identifies a global model, even after the server has restarted.
struct ModelVersion {
  uint64_t round = 0;
  uint64_t digest = 0;

  bool operator==(const ModelVersion&) const = default;
};

}  // namespace fedagg

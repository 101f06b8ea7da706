#pragma once

#include <cstdint>

#include "core/tensor/tensor_views.h"

namespace fedagg {

// A checksum of the names, types and values, in order. Checkpoints store it, so it may not change.
uint64_t Digest(const TensorViews& tensors);

inline uint64_t Digest(const Model& model) { return Digest(TensorViews::Of(model)); }

// Tells one global model from any other, across restarts too.
struct ModelVersion {
  uint64_t round = 0;
  uint64_t digest = 0;

  bool operator==(const ModelVersion&) const = default;
};

}  // namespace fedagg

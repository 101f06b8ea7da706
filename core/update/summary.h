#pragma once

#include <memory>
#include <vector>

#include "core/tensor/model.h"

namespace fedagg {

// The facts about a model that are needed to decide whether two clients have the same kind of
// model.
struct ModelSummary {
  struct Tensor {
    double root_mean_square = 0;  // Computed from the finite values.
    double largest = 0;           // The largest absolute value of a finite float.
    // A digest of the infinities, or of the whole tensor if it is opaque.
    uint64_t fixed_digest = 0;
  };

  static ModelSummary Of(const Model& model);

  std::shared_ptr<const Schema> schema;
  std::vector<Tensor> tensors;
};

// Succeeds if `other` would be accepted as an update of `model`, and has the same infinities.
Status CheckSameLayout(const ModelSummary& model, const ModelSummary& other);

// Like CheckSameLayout, but the values of each tensor must also be of similar size in both models.
// That holds when one program is started with two different seeds.
Status CheckSameLayoutAndScale(const ModelSummary& model, const ModelSummary& other);

// Like CheckSameLayoutAndScale, but the floats must also have the same width.
Status CheckSameDTypesAndScale(const ModelSummary& model, const ModelSummary& other);

// Returns one layout for models that pass CheckSameLayout. It has the names and the order of the
// first model that has names. Each float tensor gets its most common dtype, or a wider dtype if
// that cannot hold every value.
Result<std::shared_ptr<const Schema>> CommonLayout(std::span<const ModelSummary* const> models);

}  // namespace fedagg

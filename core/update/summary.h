#pragma once

#include <memory>
#include <vector>

#include "core/tensor/model.h"

namespace fedagg {

// As much of a model as it takes to tell whether two clients mean the same one.
struct ModelSummary {
  struct Tensor {
    double root_mean_square = 0;  // Of its finite values.
    double largest = 0;           // Of its finite floats, in size.
    uint64_t fixed_digest = 0;    // Of its infinities, or of all of it if its dtype is opaque.
  };

  static ModelSummary Of(const Model& model);

  std::shared_ptr<const Schema> schema;
  std::vector<Tensor> tensors;
};

// Succeeds if `other` would be taken as an update of `model`, and has the same infinities.
Status CheckSameLayout(const ModelSummary& model, const ModelSummary& other);

// Succeeds if each tensor is also of a like size in both, as it is when one program is started with
// two seeds.
Status CheckSameLayoutAndScale(const ModelSummary& model, const ModelSummary& other);

// The same, and the floats must be of one width too.
Status CheckSameDTypesAndScale(const ModelSummary& model, const ModelSummary& other);

// The layout for models that pass CheckSameLayout: the names and order of the first that has names,
// and for each tensor the commonest float dtype, or a wider one if that cannot hold every value.
Result<std::shared_ptr<const Schema>> CommonLayout(std::span<const ModelSummary* const> models);

}  // namespace fedagg

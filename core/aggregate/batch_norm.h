#pragma once

#include <functional>
#include <vector>

#include "core/base/result.h"
#include "core/tensor/schema.h"

// Finds the running statistics of BatchNorm layers in a model whose tensor names do not reveal
// them.
namespace fedagg {

inline constexpr size_t kMaxValuesRead = 4096;

// Returns the first `count` values of a float vector or scalar. `count` is at most kMaxValuesRead.
using TensorReader = std::function<Result<std::vector<double>>(size_t tensor, size_t count)>;

// The positions of tensors, in ascending order.
struct BatchNormTensors {
  std::vector<size_t> certain;
  std::vector<size_t> doubtful;  // These look like statistics, but could also be weights.
};

// Whether each float vector or scalar either has the name of a weight or is already in `buffers`.
// If so, FindBatchNorm is not needed.
bool NamesExplainAllVectors(const Schema& schema, const std::vector<bool>& buffers);

// Decides from the order, shapes and values of the tensors. docs/rules.md describes the patterns.
Result<BatchNormTensors> FindBatchNorm(const Schema& schema, const TensorReader& read);

}  // namespace fedagg

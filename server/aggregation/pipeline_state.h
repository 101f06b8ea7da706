#pragma once

#include <span>
#include <vector>

#include "core/aggregate/stage.h"
#include "core/tensor/tensor_views.h"

// Converts the state of a pipeline to and from the tensors of a checkpoint.
namespace fedagg {

// Appends the state tensors to the tensors of a checkpoint's state.
void AddToState(std::span<const StateTensor> rows, std::vector<TensorSpec>& specs,
                std::vector<Bytes>& values);

// Fills `rows` from `stored`, which has no schema if the checkpoint has no state. `rows` cover the
// trained blocks that `schema` and `buffers` give. A tensor may have become a buffer since the
// state was stored, but a buffer may not have become a weight.
Status LoadState(const TensorViews& stored, const std::vector<bool>& stored_buffers,
                 const Schema& schema, const std::vector<bool>& buffers,
                 std::span<const StateTensor> rows);

}  // namespace fedagg

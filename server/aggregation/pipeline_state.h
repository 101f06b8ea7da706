#pragma once

#include <optional>
#include <span>
#include <vector>

#include "core/aggregate/pipeline_runner.h"
#include "core/tensor/tensor_views.h"

// What a method carries from round to round, as a checkpoint stores it.
namespace fedagg {

// Views of the rows; nothing if there are none.
Result<std::optional<TensorViews>> ToViews(std::span<const StateTensor> rows);

// Fills `rows` from `stored`, which has no schema if there was no state. The rows follow the
// weights of `schema`. Tensors may have become buffers since the state was stored, but not the
// reverse.
Status LoadState(const TensorViews& stored, const std::vector<bool>& stored_buffers,
                 const Schema& schema, const std::vector<bool>& buffers,
                 std::span<const StateTensor> rows);

}  // namespace fedagg

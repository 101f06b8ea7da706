#pragma once

#include <span>

#include "core/backend/backend.h"
#include "core/tensor/schema.h"

namespace fedagg {

// An inner Error describes the first invalid value, in the words of Model::CheckValues. It is
// absent if all values are valid. An outer error means that the search itself failed.
using FiniteCheck = Result<std::optional<Error>>;

// Searches the tensors of a model, skipping those that are null. It uses all cores, because one
// core is slower than memory. If there is an `accelerator`, it searches the floats, since they may
// be in its memory.
FiniteCheck FindInvalidValue(const Schema& schema, std::span<const std::byte* const> tensors,
                             Accelerator* accelerator);

// Like FindInvalidValue, for a model that the back end has just written. An accelerator knows
// whether it wrote a NaN or an infinity, so the floats are read only if it did.
FiniteCheck FindInvalidResultValue(const Schema& schema, std::span<const std::byte* const> tensors,
                                   Accelerator* accelerator);

// Like FindInvalidValue, for one tensor. The message does not name the tensor.
FiniteCheck FindInvalidTensorValue(DType dtype, Bytes values, Accelerator* accelerator);

}  // namespace fedagg

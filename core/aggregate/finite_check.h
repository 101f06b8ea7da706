#pragma once

#include <span>

#include "core/backend/backend.h"
#include "core/tensor/schema.h"

namespace fedagg {

// The first value of a model that cannot be used, as Model::CheckValues words it, or nothing. An
// error means that it could not look.
using FiniteCheck = Result<std::optional<Error>>;

// Looks on every core, since one cannot keep up with memory. Floats are left to `accelerator` if
// there is one, as they may be in its memory. Tensors that are null are skipped.
FiniteCheck Inspect(const Schema& schema, std::span<const std::byte* const> tensors,
                    Accelerator* accelerator);

// The same for a model that the back end has just written. An accelerator knows whether it wrote a
// float that is not finite, so the floats are read only if it did.
FiniteCheck InspectResult(const Schema& schema, std::span<const std::byte* const> tensors,
                          Accelerator* accelerator);

// The same for the values of one tensor, without its label.
FiniteCheck InspectTensor(DType dtype, Bytes values, Accelerator* accelerator);

}  // namespace fedagg

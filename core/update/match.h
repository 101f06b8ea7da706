#pragma once

#include <string>
#include <vector>

#include "core/base/result.h"
#include "core/tensor/schema.h"

// Decides whether the tensors of an answer or a file match a model. All transports, `fedagg
// aggregate` and the Python package use these functions.
namespace fedagg {

// Whether values of dtype `sent` are accepted for a model tensor of dtype `own`. Floats of any
// width are accepted for floats, and complex numbers of any width for complex numbers. Raw bits are
// accepted for the dtypes that NumPy lacks.
bool MayStandFor(DType sent, DType own);

// Whether accepted values must be converted. If not, their bytes can be copied as they are.
bool NeedsConversion(DType sent, DType own);

// Whether a float is sent where the model has an integer. In round one, the integer may then be
// treated as a placeholder.
bool IsFloatForInteger(DType sent, DType own);

// This is also true for a model without tensors.
bool HasOnlyIntegers(const Schema& schema);

// Returns text for the log, to follow the name of a client or a file.
std::string DescribeConversion(DType sent, DType own);

using DTypeRule = bool (*)(DType sent, DType own);

// Returns the position in `model` of each tensor of `sent`. Tensors are matched by name if both
// sides have names. Otherwise they are matched by position, and both sides must have a known order.
// Each tensor must appear exactly once, with the right shape.
Result<std::vector<size_t>> MatchTensors(const Schema& model, const Schema& sent,
                                         DTypeRule accepts = MayStandFor);

}  // namespace fedagg

#pragma once

#include <string>
#include <vector>

#include "core/base/result.h"
#include "core/tensor/schema.h"

// Whether the tensors of an answer or a file are those of a model. Every transport, the files
// command and Python decide it here.
namespace fedagg {

// Whether values of dtype `sent` may stand for a model's of dtype `own`: floats of any width for
// floats, likewise for complex numbers, and raw bits for the dtypes that NumPy lacks.
bool MayStandFor(DType sent, DType own);

// Whether such values must be converted. If not, their bytes are the model's as they are.
bool NeedsConversion(DType sent, DType own);

// Whether a float is sent where the model has an integer. Round one may take that integer for a
// placeholder.
bool IsFloatForInteger(DType sent, DType own);

// Also true of a model with no tensors.
bool HasOnlyIntegers(const Schema& schema);

// For the log, after the name of a client or a file.
std::string DescribeConversion(DType sent, DType own);

using DTypeRule = bool (*)(DType sent, DType own);

// For each tensor of `sent`, its position in `model`. Tensors match by name if both sides have
// names, and else by position, for which both need an order. Each must come once, in its shape.
Result<std::vector<size_t>> MatchTensors(const Schema& model, const Schema& sent,
                                         DTypeRule accepts = MayStandFor);

}  // namespace fedagg

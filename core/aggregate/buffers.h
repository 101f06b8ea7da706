#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/aggregate/batch_norm.h"
#include "core/tensor/model.h"
#include "core/tensor/schema.h"

namespace fedagg {

// Which tensors are statistics, not weights. Each entry is a name, in which * stands for any text,
// or a position. The one entry "none" means no tensor; with no list at all they are recognised.
using BufferList = std::optional<std::vector<std::string>>;

// A flag per tensor; without a list, by the usual BatchNorm names alone. Fails for an entry that
// matches nothing, which is most likely a slip. Positions count only if the tensors have an order.
Result<std::vector<bool>> FindBuffers(const BufferList& list, const Schema& schema);

// The buffers of a model for which the user gave no list.
struct RecognizedBuffers {
  std::vector<bool> buffers;     // By the usual names, or by the pattern of BatchNorm.
  std::vector<size_t> doubtful;  // Others that fit the pattern, but may be weights.
};

Result<RecognizedBuffers> RecognizeBuffers(const Schema& schema, const TensorReader& read);

// Reads from a model that outlives the reader.
TensorReader ReaderOf(const Model& model);

// For the log: "2 buffers, which hold statistics: tensors 3,4". Empty if there are none.
std::string DescribeBuffers(const Schema& schema, const std::vector<bool>& buffers);

// The positions of the flags that are set.
std::vector<size_t> PositionsOf(const std::vector<bool>& flags);

}  // namespace fedagg

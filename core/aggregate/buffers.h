#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/aggregate/batch_norm.h"
#include "core/tensor/model.h"
#include "core/tensor/schema.h"
#include "core/update/frozen_tensors.h"

namespace fedagg {

// The user's list of buffers: the tensors that hold statistics and not weights. Each entry is a
// position, or a name in which * matches any text. The single entry "none" means no tensor. If
// there is no list, the buffers are recognised automatically.
using BufferList = std::optional<std::vector<std::string>>;

// Returns for each tensor whether it is a buffer. Without a list, only the usual BatchNorm names
// count. Fails if an entry matches no tensor, since that is probably a mistake. Positions are
// allowed only if the tensors have a known order.
Result<std::vector<bool>> FindBuffers(const BufferList& list, const Schema& schema);

// Finds the tensors that the entries of --frozen name. The entries are as in a BufferList.
Result<std::shared_ptr<const FrozenTensors>> FindFrozen(const std::vector<std::string>& entries,
                                                        std::shared_ptr<const Schema> schema);

// The buffers of a model for which the user gave no list.
struct RecognizedBuffers {
  std::vector<bool> buffers;     // Found by their names, or by the pattern of BatchNorm.
  std::vector<size_t> doubtful;  // Other tensors that fit the pattern, but may be weights.
};

Result<RecognizedBuffers> RecognizeBuffers(const Schema& schema, const TensorReader& read);

// `model` must outlive the reader.
TensorReader ReaderOf(const Model& model);

// Returns text for the log, such as "2 buffers, which hold statistics: tensors 3,4". The text is
// empty if there are no buffers.
std::string DescribeBuffers(const Schema& schema, const std::vector<bool>& buffers);

// The positions of the flags that are set.
std::vector<size_t> PositionsOf(const std::vector<bool>& flags);

}  // namespace fedagg

#pragma once

#include <span>

#include "core/aggregate/batch.h"
#include "core/backend/backend.h"
#include "core/update/infinity_mask.h"

// Aggregates the blocks that are not trained. These blocks bypass all the stages of a pipeline.
namespace fedagg {

// Writes the output of each block of an opaque dtype. Such a block has the same values in every
// update and in the global model, so it is copied.
void CopyOpaqueBlocks(std::span<const Block> blocks);

// Writes the outputs of all the blocks that are not trained. Buffers and integers get `statistic`
// of their rows, and opaque blocks are copied. There is one weight for each row.
Status AggregateStatistics(Backend& backend, std::span<const Block> blocks, Statistic statistic,
                           std::span<const double> weights);

}  // namespace fedagg

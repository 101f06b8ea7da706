#pragma once

#include "core/backend/backend.h"
#include "cuda/engine.h"

// The objects that keep state on the devices between calls: running sums and optimiser moments.
namespace fedagg::cuda {

Result<std::unique_ptr<RunningSum>> NewRunningSum(Engine& engine,
                                                  std::span<const ArrayType> arrays);
Result<std::unique_ptr<Moments>> NewMoments(Engine& engine, std::span<MomentState* const> states);

}  // namespace fedagg::cuda

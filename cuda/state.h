#pragma once

#include "core/backend/backend.h"
#include "cuda/engine.h"

// What stays on the devices from one call to the next.
namespace fedagg::cuda {

Result<std::unique_ptr<RunningSum>> NewRunningSum(Engine& engine, DType dtype, size_t columns);
Result<std::unique_ptr<Moments>> NewMoments(Engine& engine, MomentState& state);

}  // namespace fedagg::cuda

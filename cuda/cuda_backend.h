#pragma once

#include <memory>
#include <span>

#include "core/backend/backend.h"
#include "cuda/device.h"

namespace fedagg::cuda {

// Opens the back end. `devices` must not be empty. Each entry gets an equal shard of the columns,
// and a GPU may be named more than once.
Result<std::unique_ptr<Backend>> OpenCudaBackend(std::span<const int> devices,
                                                 TileLimits limits = {});

}  // namespace fedagg::cuda

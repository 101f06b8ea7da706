#pragma once

#include <memory>
#include <span>

#include "core/backend/backend.h"
#include "cuda/device.h"

namespace fedagg::cuda {

// Each of `devices`, at least one, gets an equal share of the columns. A GPU may be named twice.
Result<std::unique_ptr<Backend>> OpenCudaBackend(std::span<const int> devices,
                                                 TileLimits limits = {});

}  // namespace fedagg::cuda

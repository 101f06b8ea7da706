#pragma once

#include <cuda_runtime_api.h>

#include <string_view>

#include "core/backend/accelerator.h"

namespace fedagg::cuda {

// Converts a CUDA error to a Status, and records a failure for TakeTrouble. `doing` completes the
// message "CUDA failed while ...".
Status Check(cudaError_t error, std::string_view doing);

// Records `kind` for TakeTrouble, and returns `error`.
Error RecordError(DeviceError kind, Error error);

// Implements Accelerator::TakeTrouble. Like CUDA's own last error, the value is kept per thread.
DeviceError TakeTrouble();

}  // namespace fedagg::cuda

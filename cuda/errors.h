#pragma once

#include <cuda_runtime_api.h>

#include <string_view>

#include "core/backend/accelerator.h"

namespace fedagg::cuda {

// Converts a CUDA error to a Status, and records a failure for TakeDeviceError. `doing` completes
// the message "CUDA failed while ...".
Status Check(cudaError_t error, std::string_view doing);

// Records `kind` for TakeDeviceError, and returns `error`.
Error RecordError(DeviceError kind, Error error);

// Implements Accelerator::TakeDeviceError. Like CUDA's own last error, the value is kept per
// thread.
DeviceError TakeDeviceError();

}  // namespace fedagg::cuda

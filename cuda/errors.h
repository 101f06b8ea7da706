#pragma once

#include <cuda_runtime_api.h>

#include <string_view>

#include "core/backend/accelerator.h"

namespace fedagg::cuda {

// `doing` completes "CUDA failed while ...". A failure is noted for TakeTrouble.
Status Check(cudaError_t error, std::string_view doing);

// Notes a failure, and returns it.
Error RecordError(DeviceError kind, Error error);

// As Accelerator::TakeTrouble. Like CUDA's own last error, it is kept per thread.
DeviceError TakeTrouble();

}  // namespace fedagg::cuda

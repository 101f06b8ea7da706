#pragma once

#include <cuda_runtime_api.h>

#include <memory>

namespace fedagg::sim {

// Waits for the stream, and opens its device's memory for as long as `hold` lives.
cudaError_t BeginThrustCall(cudaStream_t stream, const void* scratch, size_t scratch_bytes,
                            std::shared_ptr<void>& hold);

}  // namespace fedagg::sim

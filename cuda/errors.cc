#include "cuda/errors.h"

#include <algorithm>
#include <utility>

namespace fedagg::cuda {
namespace {

thread_local DeviceError worst_error = DeviceError::kNone;

}  // namespace

Status Check(cudaError_t error, std::string_view doing) {
  if (error == cudaSuccess) return {};
  return RecordError(
      error == cudaErrorMemoryAllocation ? DeviceError::kOutOfMemory : DeviceError::kFault,
      Fail("CUDA failed while {}: {}", doing, cudaGetErrorString(error)));
}

Error RecordError(DeviceError kind, Error error) {
  worst_error = std::max(worst_error, kind);
  return error;
}

DeviceError TakeDeviceError() { return std::exchange(worst_error, DeviceError::kNone); }

}  // namespace fedagg::cuda

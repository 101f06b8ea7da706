#include "cuda/errors.h"

#include <algorithm>
#include <utility>

namespace fedagg::cuda {
namespace {

thread_local DeviceError worst = DeviceError::kNone;

}  // namespace

Status Check(cudaError_t error, std::string_view doing) {
  if (error == cudaSuccess) return {};
  return Troubled(
      error == cudaErrorMemoryAllocation ? DeviceError::kOutOfMemory : DeviceError::kFault,
      Fail("CUDA failed while {}: {}", doing, cudaGetErrorString(error)));
}

Error Troubled(DeviceError trouble, Error error) {
  worst = std::max(worst, trouble);
  return error;
}

DeviceError TakeTrouble() { return std::exchange(worst, DeviceError::kNone); }

}  // namespace fedagg::cuda

#include "cuda/errors.h"

#include <algorithm>
#include <utility>

namespace fedagg::cuda {
namespace {

thread_local Trouble worst = Trouble::kNone;

}  // namespace

Status Check(cudaError_t error, std::string_view doing) {
  if (error == cudaSuccess) return {};
  cudaGetLastError();  // Or Thrust would later take it for its own.
  return Troubled(error == cudaErrorMemoryAllocation ? Trouble::kOutOfMemory : Trouble::kFault,
                  Fail("CUDA failed while {}: {}", doing, cudaGetErrorString(error)));
}

Status Check(cublasStatus_t status, std::string_view doing) {
  if (status == CUBLAS_STATUS_SUCCESS) return {};
  cudaGetLastError();
  return Troubled(status == CUBLAS_STATUS_ALLOC_FAILED ? Trouble::kOutOfMemory : Trouble::kFault,
                  Fail("cuBLAS failed while {}: {}", doing, cublasGetStatusString(status)));
}

Error Troubled(Trouble trouble, Error error) {
  worst = std::max(worst, trouble);
  return error;
}

Trouble TakeTrouble() { return std::exchange(worst, Trouble::kNone); }

}  // namespace fedagg::cuda

#include "cuda/learner/blas.h"

namespace fedagg::cuda {

Result<Blas> NewBlas(cudaStream_t stream) {
  cublasHandle_t handle = nullptr;
  FEDAGG_TRY(Check(cublasCreate(&handle), "starting"));
  Blas blas(handle);
  FEDAGG_TRY(Check(cublasSetStream(handle, stream), "taking a stream"));
  // Forbid emulated or reduced precision, even if environment variables ask for it.
  FEDAGG_TRY(Check(cublasSetMathMode(handle, CUBLAS_PEDANTIC_MATH), "setting its precision"));
  return blas;
}

Status Check(cublasStatus_t status, std::string_view doing) {
  if (status == CUBLAS_STATUS_SUCCESS) return {};
  return Fail("cuBLAS failed while {}: {}", doing, cublasGetStatusString(status));
}

}  // namespace fedagg::cuda

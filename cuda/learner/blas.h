#pragma once

#include <cublas_v2.h>

#include "cuda/resources.h"

namespace fedagg::cuda {

using Blas = Owner<cublasHandle_t, cublasDestroy>;

// Creates a cuBLAS handle on the current device.
Result<Blas> NewBlas(cudaStream_t stream);

// Converts a cuBLAS status to a Status. `doing` completes the message "cuBLAS failed while ...".
Status Check(cublasStatus_t status, std::string_view doing);

}  // namespace fedagg::cuda

// Simulates the cuBLAS calls that the learner makes. Matrices are column-major.

#include <cublas_v2.h>

#include <algorithm>

#include "tests/cuda_sim/machine.h"

using fedagg::sim::Machine;

struct cublasContext {  // NOLINT(readability-identifier-naming)
  int device;
  cudaStream_t stream = nullptr;
};

namespace {

// A matrix whose size is `rows` x `columns` after any transposition.
template <typename T>
struct Matrix {
  T& At(int64_t row, int64_t column) const {
    return data[transposed ? row * leading + column : column * leading + row];
  }

  bool LeadingDimensionFits() const { return leading >= std::max(1, transposed ? columns : rows); }

  void CheckOnDevice() const {
    const auto count = static_cast<size_t>(&At(rows - 1, columns - 1) - data + 1);
    if (Machine::Get().OwnerOf(data, count * sizeof(T)) != Machine::current()) {
      fedagg::sim::Misuse("a matrix outside the current device's memory");
    }
  }

  T* data;
  int rows;
  int columns;
  int leading;
  bool transposed;
};

cublasStatus_t Inject(const char* call, cublasStatus_t usual = CUBLAS_STATUS_INTERNAL_ERROR) {
  return Machine::Get().Inject(call, usual, CUBLAS_STATUS_ALLOC_FAILED);
}

// c = scale * a * b + keep * c.
cublasStatus_t Multiply(cublasHandle_t handle, float scale, Matrix<const float> a,
                        Matrix<const float> b, float keep, Matrix<float> c) {
  const int m = a.rows;
  const int n = b.columns;
  const int k = a.columns;
  if (std::min({m, n, k}) < 1 || !a.LeadingDimensionFits() || !b.LeadingDimensionFits() ||
      !c.LeadingDimensionFits()) {
    return CUBLAS_STATUS_INVALID_VALUE;
  }
  if (handle->device != Machine::current()) fedagg::sim::Misuse("cuBLAS's device is not current");
  Machine::Get().CheckCurrent(handle->stream);
  a.CheckOnDevice();
  b.CheckOnDevice();
  c.CheckOnDevice();
  if (const auto error = Inject("cublasSgemm", CUBLAS_STATUS_EXECUTION_FAILED)) return error;

  const auto multiply = [=] {
    for (int i = 0; i < m; ++i) {
      for (int j = 0; j < n; ++j) {
        float dot = 0;
        for (int p = 0; p < k; ++p) dot += a.At(i, p) * b.At(p, j);
        c.At(i, j) = scale * dot + (keep == 0 ? 0 : keep * c.At(i, j));
      }
    }
  };
  Machine::Get().Queue(handle->stream, {multiply});
  return CUBLAS_STATUS_SUCCESS;
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
const char* cublasGetStatusString(cublasStatus_t) { return "simulated fault"; }

cublasStatus_t cublasCreate(cublasHandle_t* handle) {
  if (const auto error = Inject("cublasCreate", CUBLAS_STATUS_NOT_INITIALIZED)) return error;
  *handle = new cublasContext{Machine::current()};
  ++Machine::Get().handles;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasDestroy(cublasHandle_t handle) {
  delete handle;
  --Machine::Get().handles;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t stream) {
  handle->stream = stream;
  return Inject("cublasSetStream");
}

cublasStatus_t cublasSetMathMode(cublasHandle_t, cublasMath_t) {
  return Inject("cublasSetMathMode");
}

cublasStatus_t cublasSgemm(cublasHandle_t handle, cublasOperation_t op_a, cublasOperation_t op_b,
                           int m, int n, int k, const float* alpha, const float* a_data, int lda,
                           const float* b_data, int ldb, const float* beta, float* c_data,
                           int ldc) {
  return Multiply(handle, *alpha, {a_data, m, k, lda, op_a != CUBLAS_OP_N},
                  {b_data, k, n, ldb, op_b != CUBLAS_OP_N}, *beta, {c_data, m, n, ldc, false});
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

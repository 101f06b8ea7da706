// The part of cuBLAS that the module calls. Matrices are column-major.

#include <cublas_v2.h>

#include <algorithm>

#include "tests/cuda_sim/machine.h"

using fedagg::sim::Machine;

struct cublasContext {  // NOLINT(readability-identifier-naming)
  int device;
  cudaStream_t stream = nullptr;
};

namespace {

// A batch of matrices, each `rows` x `columns` once any transposition is applied.
template <typename T>
struct Matrices {
  T& At(int64_t batch, int64_t row, int64_t column) const {
    return data[batch * stride + (transposed ? row * leading + column : column * leading + row)];
  }

  bool LeadingDimensionFits() const { return leading >= std::max(1, transposed ? columns : rows); }

  void CheckOnDevice(int batches) const {
    const auto count = static_cast<size_t>(&At(batches - 1, rows - 1, columns - 1) - data + 1);
    if (Machine::Get().OwnerOf(data, count * sizeof(T)) != Machine::current()) {
      fedagg::sim::Misuse("a matrix outside the current device's memory");
    }
  }

  T* data;
  int rows;
  int columns;
  int leading;
  int64_t stride;
  bool transposed;
};

cublasStatus_t Inject(const char* call, cublasStatus_t usual = CUBLAS_STATUS_INTERNAL_ERROR) {
  return Machine::Get().Inject(call, usual, CUBLAS_STATUS_ALLOC_FAILED);
}

// c = scale * a * b + keep * c.
template <typename T>
cublasStatus_t Multiply(const char* call, cublasHandle_t handle, T scale, Matrices<const T> a,
                        Matrices<const T> b, T keep, Matrices<T> c, int batches) {
  const int m = a.rows;
  const int n = b.columns;
  const int k = a.columns;
  if (std::min({m, n, k, batches}) < 1 || !a.LeadingDimensionFits() || !b.LeadingDimensionFits() ||
      !c.LeadingDimensionFits()) {
    return CUBLAS_STATUS_INVALID_VALUE;
  }
  if (handle->device != Machine::current()) fedagg::sim::Misuse("cuBLAS's device is not current");
  Machine::Get().CheckCurrent(handle->stream);
  a.CheckOnDevice(batches);
  b.CheckOnDevice(batches);
  c.CheckOnDevice(batches);
  if (const auto error = Inject(call, CUBLAS_STATUS_EXECUTION_FAILED)) return error;

  const auto multiply = [=] {
    for (int batch = 0; batch < batches; ++batch) {
      for (int i = 0; i < m; ++i) {
        for (int j = 0; j < n; ++j) {
          T dot = 0;
          for (int p = 0; p < k; ++p) dot += a.At(batch, i, p) * b.At(batch, p, j);
          c.At(batch, i, j) = scale * dot + (keep == 0 ? 0 : keep * c.At(batch, i, j));
        }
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

cublasStatus_t cublasDgemmStridedBatched(cublasHandle_t handle, cublasOperation_t op_a,
                                         cublasOperation_t op_b, int m, int n, int k,
                                         const double* alpha, const double* a_data, int lda,
                                         long long a_stride, const double* b_data, int ldb,
                                         long long b_stride, const double* beta, double* c_data,
                                         int ldc, long long c_stride, int batches) {
  return Multiply<double>(__func__, handle, *alpha,
                          {a_data, m, k, lda, a_stride, op_a != CUBLAS_OP_N},
                          {b_data, k, n, ldb, b_stride, op_b != CUBLAS_OP_N}, *beta,
                          {c_data, m, n, ldc, c_stride, false}, batches);
}

cublasStatus_t cublasSgemm(cublasHandle_t handle, cublasOperation_t op_a, cublasOperation_t op_b,
                           int m, int n, int k, const float* alpha, const float* a_data, int lda,
                           const float* b_data, int ldb, const float* beta, float* c_data,
                           int ldc) {
  return Multiply<float>(__func__, handle, *alpha, {a_data, m, k, lda, 0, op_a != CUBLAS_OP_N},
                         {b_data, k, n, ldb, 0, op_b != CUBLAS_OP_N}, *beta,
                         {c_data, m, n, ldc, 0, false}, 1);
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

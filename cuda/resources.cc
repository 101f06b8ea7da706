#include "cuda/resources.h"

#include "core/base/units.h"

namespace fedagg::cuda {

Status Check(cudaError_t error, std::string_view doing) {
  if (error == cudaSuccess) return {};
  return Fail("CUDA failed while {}: {}", doing, cudaGetErrorString(error));
}

Status Check(cublasStatus_t status, std::string_view doing) {
  if (status == CUBLAS_STATUS_SUCCESS) return {};
  return Fail("cuBLAS failed while {}: {}", doing, cublasGetStatusString(status));
}

Result<Stream> NewStream() {
  cudaStream_t stream = nullptr;
  FEDAGG_TRY(Check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "creating a stream"));
  return Stream(stream);
}

Result<Blas> NewBlas(cudaStream_t stream) {
  cublasHandle_t handle = nullptr;
  FEDAGG_TRY(Check(cublasCreate(&handle), "starting"));
  Blas blas(handle);
  FEDAGG_TRY(Check(cublasSetStream(handle, stream), "taking a stream"));
  // No emulated or reduced precision, whatever the environment asks for.
  FEDAGG_TRY(Check(cublasSetMathMode(handle, CUBLAS_PEDANTIC_MATH), "setting its precision"));
  return blas;
}

template <Place kPlace>
Status Memory<kPlace>::Reserve(size_t bytes, std::string_view purpose) {
  if (bytes <= size_) return {};
  *this = {};
  void* block = nullptr;
  const cudaError_t error =
      kPlace == Place::kDevice ? cudaMalloc(&block, bytes) : cudaMallocHost(&block, bytes);
  FEDAGG_TRY(Check(error, fmt::format("allocating {} for {}", FormatSize(bytes), purpose)));
  block_.reset(block);
  size_ = bytes;
  return {};
}

template class Memory<Place::kDevice>;
template class Memory<Place::kPinnedHost>;

Status MirroredMemory::Reserve(size_t bytes, std::string_view purpose) {
  FEDAGG_TRY(host.Reserve(bytes, purpose));
  return device.Reserve(bytes, purpose);
}

Status MirroredMemory::Upload(size_t bytes, cudaStream_t stream) const {
  return Check(cudaMemcpyAsync(device.data(), host.data(), bytes, cudaMemcpyHostToDevice, stream),
               "copying to the device");
}

Status MirroredMemory::Download(size_t bytes, cudaStream_t stream) const {
  return Check(cudaMemcpyAsync(host.data(), device.data(), bytes, cudaMemcpyDeviceToHost, stream),
               "copying from the device");
}

}  // namespace fedagg::cuda

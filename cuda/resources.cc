#include "cuda/resources.h"

#include <atomic>

#include "core/base/units.h"

namespace fedagg::cuda {
namespace {

std::atomic<size_t> device_bytes = 0;

}  // namespace

size_t AllocatedDeviceBytes() { return device_bytes; }

Result<Stream> NewStream() {
  cudaStream_t stream = nullptr;
  FEDAGG_TRY(Check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "creating a stream"));
  return Stream(stream);
}

Result<Event> NewEvent() {
  cudaEvent_t event = nullptr;
  FEDAGG_TRY(Check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "creating an event"));
  return Event(event);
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
  if (bytes <= size()) return {};
  block_.reset();
  void* block = nullptr;
  const cudaError_t error =
      kPlace == Place::kDevice ? cudaMalloc(&block, bytes) : cudaMallocHost(&block, bytes);
  FEDAGG_TRY(Check(error, fmt::format("allocating {} for {}", FormatSize(bytes), purpose)));
  block_ = {block, Free{bytes}};
  if (kPlace == Place::kDevice) device_bytes += bytes;
  return {};
}

template <Place kPlace>
void Memory<kPlace>::Free::operator()(void* block) const {
  if (kPlace == Place::kDevice) device_bytes -= bytes;
  kPlace == Place::kDevice ? cudaFree(block) : cudaFreeHost(block);
}

template class Memory<Place::kDevice>;
template class Memory<Place::kPinnedHost>;

Status CopyToDevice(const void* from, size_t bytes, void* to, cudaStream_t stream) {
  return Check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyHostToDevice, stream),
               "copying to the device");
}

Status CopyToHost(const void* from, size_t bytes, void* to, cudaStream_t stream) {
  return Check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToHost, stream),
               "copying from the device");
}

Status TwinMemory::Reserve(size_t bytes, std::string_view purpose) {
  FEDAGG_TRY(host.Reserve(bytes, purpose));
  return device.Reserve(bytes, purpose);
}

}  // namespace fedagg::cuda

#include "cuda/resources.h"

#include <atomic>

#include "core/text/units.h"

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

template <MemoryKind kKind>
Status Memory<kKind>::Reserve(size_t bytes, std::string_view purpose) {
  if (bytes <= size()) return {};
  block_.reset();
  void* block = nullptr;
  const cudaError_t error =
      kKind == MemoryKind::kDevice ? cudaMalloc(&block, bytes) : cudaMallocHost(&block, bytes);
  FEDAGG_TRY(Check(error, fmt::format("allocating {} for {}", FormatSize(bytes), purpose)));
  block_ = {block, Free{bytes}};
  if (kKind == MemoryKind::kDevice) device_bytes += bytes;
  return {};
}

template <MemoryKind kKind>
void Memory<kKind>::Free::operator()(void* block) const {
  if constexpr (kKind == MemoryKind::kDevice) {
    device_bytes -= bytes;
    cudaFree(block);
  } else {
    cudaFreeHost(block);
  }
}

template class Memory<MemoryKind::kDevice>;
template class Memory<MemoryKind::kPinnedHost>;

Status CopyToDevice(const void* from, size_t bytes, void* to, cudaStream_t stream) {
  return Check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyHostToDevice, stream),
               "copying to the device");
}

Status CopyToHost(const void* from, size_t bytes, void* to, cudaStream_t stream) {
  return Check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToHost, stream),
               "copying from the device");
}

Status HostDeviceBuffer::Reserve(size_t bytes, std::string_view purpose) {
  FEDAGG_TRY(host.Reserve(bytes, purpose));
  return device.Reserve(bytes, purpose);
}

}  // namespace fedagg::cuda

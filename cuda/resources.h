#pragma once

#include <cublas_v2.h>
#include <cuda_runtime_api.h>

#include <memory>
#include <string_view>
#include <type_traits>

#include "core/base/result.h"

// Owners of what CUDA and cuBLAS hand out. Releasing never fails visibly: after a device fault
// every call fails, and the first has been reported.
namespace fedagg::cuda {

// `doing` completes "CUDA failed while ...".
Status Check(cudaError_t error, std::string_view doing);
Status Check(cublasStatus_t status, std::string_view doing);

template <auto kRelease>
struct Releaser {
  void operator()(auto* handle) const { kRelease(handle); }
};

using Stream = std::unique_ptr<std::remove_pointer_t<cudaStream_t>, Releaser<cudaStreamDestroy>>;
using Blas = std::unique_ptr<std::remove_pointer_t<cublasHandle_t>, Releaser<cublasDestroy>>;

Result<Stream> NewStream();
Result<Blas> NewBlas(cudaStream_t stream);

enum class Place { kDevice, kPinnedHost };

// Uninitialised memory that only grows, so that a steady run allocates nothing.
template <Place kPlace>
class Memory {
 public:
  // Growing loses the contents, so no queued work may be using them.
  Status Reserve(size_t bytes, std::string_view purpose);

  template <typename T = std::byte>
  T* data() const {
    return static_cast<T*>(block_.get());
  }

 private:
  using Release =
      std::conditional_t<kPlace == Place::kDevice, Releaser<cudaFree>, Releaser<cudaFreeHost>>;

  std::unique_ptr<void, Release> block_;
  size_t size_ = 0;
};

using DeviceMemory = Memory<Place::kDevice>;
using PinnedMemory = Memory<Place::kPinnedHost>;

// Device memory with a host twin to fill it from or read it through. Copies are only queued: the
// host side must be left alone until the stream has been waited for.
struct MirroredMemory {
  Status Reserve(size_t bytes, std::string_view purpose);
  Status Upload(size_t bytes, cudaStream_t stream) const;
  Status Download(size_t bytes, cudaStream_t stream) const;

  PinnedMemory host;
  DeviceMemory device;
};

}  // namespace fedagg::cuda

#pragma once

#include <memory>
#include <string_view>
#include <type_traits>

#include "core/base/releaser.h"
#include "cuda/errors.h"

// RAII owners of CUDA resources, which are created on the current device. Errors during release are
// ignored: after a device fault every call fails, and the first failure has already been reported.
namespace fedagg::cuda {

template <typename Handle, auto kRelease>
using Owner = std::unique_ptr<std::remove_pointer_t<Handle>, Releaser<kRelease>>;

using Stream = Owner<cudaStream_t, cudaStreamDestroy>;
using Event = Owner<cudaEvent_t, cudaEventDestroy>;

Result<Stream> NewStream();
Result<Event> NewEvent();

enum class MemoryKind { kDevice, kPinnedHost };

// Uninitialised memory that only grows, so that a run allocates nothing once its rounds are steady.
template <MemoryKind kKind>
class Memory {
 public:
  // Grows the memory to at least `bytes`. Growing discards the contents, so no queued work may be
  // using them. `purpose` is for the error message.
  Status Reserve(size_t bytes, std::string_view purpose);

  template <typename T = std::byte>
  T* data() const {
    return static_cast<T*>(block_.get());
  }
  size_t size() const { return block_ != nullptr ? block_.get_deleter().bytes : 0; }

 private:
  struct Free {
    void operator()(void* block) const;
    size_t bytes;
  };

  std::unique_ptr<void, Free> block_;
};

using DeviceMemory = Memory<MemoryKind::kDevice>;
using PinnedMemory = Memory<MemoryKind::kPinnedHost>;

// The total size of all DeviceMemory objects. Any thread may call this.
size_t AllocatedDeviceBytes();

// These two only queue the copy. The host memory must be pinned, and the host must not use it until
// the copy is complete.
Status CopyToDevice(const void* from, size_t bytes, void* to, cudaStream_t stream);
Status CopyToHost(const void* from, size_t bytes, void* to, cudaStream_t stream);

// Device memory, with a pinned host buffer of the same size for uploads and downloads.
struct HostDeviceBuffer {
  Status Reserve(size_t bytes, std::string_view purpose);
  Status Upload(size_t bytes, cudaStream_t stream) const {
    return CopyToDevice(host.data(), bytes, device.data(), stream);
  }
  Status Download(size_t bytes, cudaStream_t stream) const {
    return CopyToHost(device.data(), bytes, host.data(), stream);
  }

  PinnedMemory host;
  DeviceMemory device;
};

}  // namespace fedagg::cuda

#pragma once

#include <memory>
#include <string_view>
#include <type_traits>

#include "core/base/releaser.h"
#include "cuda/errors.h"

// Owners of what CUDA hands out, each made on the current device. Releasing never fails
// visibly: after a device fault every call fails, and the first has been reported.
namespace fedagg::cuda {

template <typename Handle, auto kRelease>
using Owner = std::unique_ptr<std::remove_pointer_t<Handle>, Releaser<kRelease>>;

using Stream = Owner<cudaStream_t, cudaStreamDestroy>;
using Event = Owner<cudaEvent_t, cudaEventDestroy>;

Result<Stream> NewStream();
Result<Event> NewEvent();

enum class MemoryKind { kDevice, kPinnedHost };

// Uninitialised memory that only grows, so that a steady run allocates nothing.
template <MemoryKind kKind>
class Memory {
 public:
  // Growing loses the contents, so no queued work may be using them.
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

// What every DeviceMemory holds, together. For any thread.
size_t AllocatedDeviceBytes();

// Each only queues the copy: the host's side is pinned, and must be left alone until it is done.
Status CopyToDevice(const void* from, size_t bytes, void* to, cudaStream_t stream);
Status CopyToHost(const void* from, size_t bytes, void* to, cudaStream_t stream);

// Device memory with a host twin to fill it from or read it through.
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

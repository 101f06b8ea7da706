#include "cuda/host_registry.h"

#include <cuda_runtime_api.h>

#include <map>
#include <mutex>

#include "core/text/units.h"

namespace fedagg::cuda {

// The registered buffers share ownership of this object, because they may outlive the registry.
class HostRegistry::Ranges {
 public:
  explicit Ranges(int ordinal) : ordinal_(ordinal) {}

  size_t bytes() const {
    const std::lock_guard lock(mutex_);
    return bytes_;
  }

  cudaError_t Add(std::span<std::byte> pages) {
    constexpr unsigned kFlags = cudaHostRegisterPortable | cudaHostRegisterMapped;
    cudaError_t error = cudaSetDevice(ordinal_);
    if (error == cudaSuccess) error = cudaHostRegister(pages.data(), pages.size(), kFlags);
    if (error != cudaSuccess) return error;
    void* on_device = nullptr;
    error = cudaHostGetDevicePointer(&on_device, pages.data(), 0);
    if (error != cudaSuccess) {
      cudaHostUnregister(pages.data());
      return error;
    }
    const std::lock_guard lock(mutex_);
    by_start_.emplace(pages.data(), Range{pages.size(), static_cast<std::byte*>(on_device)});
    bytes_ += pages.size();
    return cudaSuccess;
  }

  std::byte* Find(Bytes wanted) const {
    const std::lock_guard lock(mutex_);
    const auto after = by_start_.upper_bound(wanted.data());
    if (after == by_start_.begin()) return nullptr;
    const auto& [start, range] = *std::prev(after);
    if (std::less()(start + range.size, wanted.data() + wanted.size())) return nullptr;
    return range.on_device + (wanted.data() - start);
  }

  void Remove(const std::byte* start) {
    const std::lock_guard lock(mutex_);
    if (const auto entry = by_start_.find(start); entry != by_start_.end()) Unregister(entry);
  }

  void RemoveAll() {
    const std::lock_guard lock(mutex_);
    while (!by_start_.empty()) Unregister(by_start_.begin());
  }

 private:
  struct Range {
    size_t size;
    std::byte* on_device;
  };
  using ByStart = std::map<const std::byte*, Range>;

  // Selects the device first. On a thread without a selected device, CUDA would create a context on
  // GPU 0.
  void Unregister(ByStart::iterator entry) {
    cudaSetDevice(ordinal_);
    cudaHostUnregister(const_cast<std::byte*>(entry->first));
    bytes_ -= entry->second.size;
    by_start_.erase(entry);
  }

  const int ordinal_;
  mutable std::mutex mutex_;  // Guards the members below.
  ByStart by_start_;
  size_t bytes_ = 0;
};

HostRegistry::HostRegistry(int ordinal, size_t budget)
    : budget_(budget), ranges_(std::make_shared<Ranges>(ordinal)) {}

HostRegistry::~HostRegistry() { ranges_->RemoveAll(); }

Result<bool> HostRegistry::Register(const Buffer& buffer) {
  const std::span<std::byte> pages = buffer.own_pages();
  if (pages.empty()) return false;
  if (Find(pages) != nullptr) return true;
  if (ranges_->bytes() + pages.size() > budget_) return false;
  if (const cudaError_t error = ranges_->Add(pages); error != cudaSuccess) {
    budget_ = ranges_->bytes();  // The system allows no more, and each refusal is slow.
    return Fail("CUDA would not register more than {} of host memory: {}", FormatSize(budget_),
                cudaGetErrorString(error));
  }
  buffer.Attach({pages.data(), [ranges = ranges_](std::byte* start) { ranges->Remove(start); }});
  return true;
}

std::byte* HostRegistry::Find(Bytes range) const { return ranges_->Find(range); }

}  // namespace fedagg::cuda

#pragma once

#include <filesystem>
#include <mutex>

#include "core/backend/backend.h"

namespace fedagg::python {

// One thread's use of a GPU. Each card has one back end, opened on first use and kept for the life
// of the process, since opening takes far longer than a round.
//
// The thread's current CUDA context is put back afterwards: other libraries take their current
// device from it.
class ScopedGpuLock {
 public:
  explicit ScopedGpuLock(int device);
  ScopedGpuLock(const ScopedGpuLock&) = delete;
  ScopedGpuLock& operator=(const ScopedGpuLock&) = delete;
  ~ScopedGpuLock();

  Result<Backend*> Open(const std::filesystem::path& modules);

 private:
  struct DeviceState;
  static DeviceState& StateOf(int device);

  int device_;
  DeviceState& state_;
  std::lock_guard<std::mutex> lock_;
  int (*set_context_)(void*) = nullptr;
  void* context_ = nullptr;
};

}  // namespace fedagg::python

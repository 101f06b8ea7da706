#pragma once

#include <filesystem>
#include <mutex>

#include "core/backend/backend.h"

namespace fedagg::python {

// Gives one thread exclusive use of a GPU's back end. Each GPU has one back end. It is opened on
// first use and kept until the process ends, because opening takes far longer than a round.
//
// The destructor restores the thread's current CUDA context, because other libraries take their
// current device from it.
class ScopedGpuLock {
 public:
  explicit ScopedGpuLock(int device);
  ScopedGpuLock(const ScopedGpuLock&) = delete;
  ScopedGpuLock& operator=(const ScopedGpuLock&) = delete;
  ~ScopedGpuLock();

  // Returns the GPU's back end. The first call loads it from the folder `modules`.
  Result<Backend*> Open(const std::filesystem::path& modules);

 private:
  struct DeviceState;
  static DeviceState& StateOf(int device);

  int device_;
  DeviceState& state_;
  std::lock_guard<std::recursive_mutex> lock_;
  int (*set_context_)(void*) = nullptr;
  void* context_ = nullptr;
};

}  // namespace fedagg::python

#include "python/gpu_lock.h"

#include <map>

#include "core/backend/loader.h"
#include "core/system/shared_library.h"

namespace fedagg::python {

struct ScopedGpuLock::DeviceState {
  std::recursive_mutex mutex;        // A user's rule may itself call fedagg.aggregate.
  std::unique_ptr<Backend> backend;  // Guarded by mutex.
};

// The states are never destroyed, because CUDA may shut down before static objects are destroyed.
ScopedGpuLock::DeviceState& ScopedGpuLock::StateOf(int device) {
  static std::mutex mutex;
  static auto* const states = new std::map<int, DeviceState>;
  const std::lock_guard lock(mutex);
  return (*states)[device];
}

ScopedGpuLock::ScopedGpuLock(int device)
    : device_(device), state_(StateOf(device)), lock_(state_.mutex) {
  const auto driver = SharedLibrary::Load("libcuda.so.1");
  if (!driver.ok()) return;
  const auto get = driver->Find<int(void**)>("cuCtxGetCurrent");
  const auto set = driver->Find<int(void*)>("cuCtxSetCurrent");
  if (!get.ok() || !set.ok()) return;
  (*get)(&context_);  // This fails before CUDA has started. Null is then the right context.
  set_context_ = *set;
}

ScopedGpuLock::~ScopedGpuLock() {
  if (set_context_ != nullptr) set_context_(context_);
}

Result<Backend*> ScopedGpuLock::Open(const std::filesystem::path& modules) {
  if (state_.backend == nullptr) {
    const BackendModule* module = FEDAGG_TRY(FindCudaModule(modules));
    state_.backend = FEDAGG_TRY(OpenChecked(*module, {device_}));
  }
  return state_.backend.get();
}

}  // namespace fedagg::python

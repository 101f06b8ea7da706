#include "python/gpu_lock.h"

#include <map>

#include "core/backend/loader.h"
#include "core/system/shared_library.h"

namespace fedagg::python {

struct ScopedGpuLock::Card {
  std::mutex mutex;
  std::unique_ptr<Backend> backend;  // Guarded by mutex.
};

// Never destroyed: CUDA may have shut down by the time that statics are.
ScopedGpuLock::Card& ScopedGpuLock::CardNumbered(int device) {
  static std::mutex mutex;
  static auto* const cards = new std::map<int, Card>;
  const std::lock_guard lock(mutex);
  return (*cards)[device];
}

ScopedGpuLock::ScopedGpuLock(int device)
    : device_(device), card_(CardNumbered(device)), lock_(card_.mutex) {
  const auto driver = SharedLibrary::Load("libcuda.so.1");
  if (!driver.ok()) return;
  const auto get = driver->Find<int(void**)>("cuCtxGetCurrent");
  const auto set = driver->Find<int(void*)>("cuCtxSetCurrent");
  if (!get.ok() || !set.ok()) return;
  (*get)(&context_);  // Before CUDA starts this fails, and there is rightly none.
  set_context_ = *set;
}

ScopedGpuLock::~ScopedGpuLock() {
  if (set_context_ != nullptr) set_context_(context_);
}

Result<Backend*> ScopedGpuLock::Open(const std::filesystem::path& modules) {
  if (card_.backend == nullptr) {
    const BackendModule* module = FEDAGG_TRY(FindCudaModule(modules));
    card_.backend = FEDAGG_TRY(OpenChecked(*module, {device_}));
  }
  return card_.backend.get();
}

}  // namespace fedagg::python

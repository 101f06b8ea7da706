#include <algorithm>
#include <array>
#include <utility>

#include "client/probe/probe.h"
#include "core/base/control_group.h"
#include "core/base/proc_file.h"
#include "core/base/shared_library.h"

namespace fedagg {
namespace {

// The few calls of the CUDA driver API that we need, declared here so that a client builds with no
// toolkit. Each returns zero for success.
class Driver {
 public:
  explicit Driver(SharedLibrary library) : library_(library) {}

  // Fails also if the driver lacks the function. The arguments must have its exact types.
  template <typename... Arguments>
  bool Call(const char* name, Arguments... arguments) const {
    const auto function = library_.Find<int(Arguments...)>(name);
    return function.ok() && (*function)(arguments...) == 0;
  }

 private:
  SharedLibrary library_;
};

constexpr int kAttributeIntegrated = 18;  // CU_DEVICE_ATTRIBUTE_INTEGRATED

// Asking needs a context, which holds memory, so it is released at once.
std::optional<int64_t> FreeMemory(const Driver& driver, int device) {
  void* context = nullptr;
  if (!driver.Call("cuDevicePrimaryCtxRetain", &context, device)) return std::nullopt;
  size_t free = 0;
  size_t total = 0;
  bool known = driver.Call("cuCtxPushCurrent_v2", context);
  if (known) {
    known = driver.Call("cuMemGetInfo_v2", &free, &total);
    driver.Call("cuCtxPopCurrent_v2", &context);
  }
  driver.Call("cuDevicePrimaryCtxRelease_v2", device);
  return known ? std::optional(static_cast<int64_t>(free)) : std::nullopt;
}

// Where memory is shared, CUDA counts the page cache as taken, and knows of no container.
std::optional<int64_t> AvailableMemory(const std::filesystem::path& root) {
  const auto available = ProcFile(root / "proc/meminfo").Size("MemAvailable");
  const auto limit = ControlGroupLimits::Read(root).memory_bytes;
  return limit ? std::min(available, limit) : available;
}

ScalarMap ProbeOne(const Driver& driver, int ordinal, const std::filesystem::path& root) {
  ScalarMap properties;
  int device = 0;
  if (!driver.Call("cuDeviceGet", &device, ordinal)) return properties;
  properties["gpu_index"] = int64_t{ordinal};
  if (std::array<char, 256> name{}; driver.Call("cuDeviceGetName", name.data(), 255, device)) {
    properties["gpu_name"] = Printable(name.data());
  }
  if (size_t total = 0; driver.Call("cuDeviceTotalMem_v2", &total, device)) {
    properties["vram_total_bytes"] = static_cast<int64_t>(total);
  }
  int shared = 0;
  if (driver.Call("cuDeviceGetAttribute", &shared, kAttributeIntegrated, device)) {
    properties["vram_shared"] = shared != 0;
  }
  const auto free = shared != 0 ? AvailableMemory(root) : FreeMemory(driver, device);
  if (free) properties["vram_free_bytes"] = *free;
  return properties;
}

}  // namespace

ScalarMap ProbeGpus(const std::filesystem::path& root, const char* driver_name,
                    std::optional<int64_t> index) {
  ScalarMap best;
  int count = 0;
  if (const auto library = SharedLibrary::Load(driver_name); library.ok()) {
    const Driver driver(*library);
    if (!driver.Call("cuInit", 0U) || !driver.Call("cuDeviceGetCount", &count)) count = 0;
    for (int ordinal = 0; ordinal < count; ++ordinal) {
      if (index.value_or(ordinal) != ordinal) continue;
      ScalarMap gpu = ProbeOne(driver, ordinal, root);
      if (best.empty() ||
          FindNumber(gpu, "vram_free_bytes") > FindNumber(best, "vram_free_bytes")) {
        best = std::move(gpu);
      }
    }
  }
  best["gpu_count"] = int64_t{count};
  return best;
}

}  // namespace fedagg

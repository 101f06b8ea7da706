#include <dlfcn.h>

#include <algorithm>
#include <utility>

#include "client/probe/gpu_query.h"
#include "client/probe/probe.h"
#include "core/log/log.h"
#include "core/system/control_group.h"
#include "core/system/proc_file.h"
#include "core/system/shared_library.h"

namespace fedagg {
namespace {

using probe::GpuRecord;

// Returns the path of the driver that this process would load. A child process might not find the
// same file by its own search. Loading the driver does not start CUDA: only cuInit does.
std::optional<std::string> LocateDriver(const char* name) {
  const auto library = SharedLibrary::Load(name);
  if (!library.ok()) return std::nullopt;
  const auto init = library->Find<int(unsigned)>("cuInit");
  Dl_info info{};
  if (!init.ok() || dladdr(reinterpret_cast<void*>(*init), &info) == 0) return std::nullopt;
  return info.dli_fname;
}

// Returns the free memory of a GPU that shares the host's memory. CUDA's own figure is wrong there:
// it counts the page cache as used, and ignores a container's limit.
std::optional<int64_t> AvailableMemory(const std::filesystem::path& root) {
  const auto available = ProcFile(root / "proc/meminfo").Size("MemAvailable");
  const auto limit = ControlGroupLimits::Read(root).memory_bytes;
  return limit ? std::min(available, limit) : available;
}

ScalarMap PropertiesOf(const GpuRecord& gpu, int64_t ordinal, const std::filesystem::path& root) {
  ScalarMap properties = {{"gpu_index", ordinal}};
  if (gpu.name.front() != '\0') properties["gpu_name"] = EscapeControl(gpu.name.data());
  if (gpu.total_bytes != GpuRecord::kUnknown) properties["vram_total_bytes"] = gpu.total_bytes;
  if (gpu.integrated != GpuRecord::kUnknown) properties["vram_shared"] = gpu.integrated == 1;
  const int64_t free =
      gpu.integrated == 1 ? AvailableMemory(root).value_or(GpuRecord::kUnknown) : gpu.free_bytes;
  if (free != GpuRecord::kUnknown) properties["vram_free_bytes"] = free;
  return properties;
}

}  // namespace

ScalarMap ProbeGpus(const std::filesystem::path& root, const char* driver,
                    std::optional<int64_t> index, Duration patience) {
  const auto driver_path = LocateDriver(driver);
  if (!driver_path) return {{"gpu_count", int64_t{0}}};
  const auto gpus = probe::QueryGpus(*driver_path, patience);
  if (!gpus.ok()) {
    LogWarning("leaving out the GPU's properties: {}", gpus.error().message);
    return {};
  }
  const int64_t count = std::ssize(*gpus);
  ScalarMap best;
  for (int64_t ordinal = 0; ordinal < count; ++ordinal) {
    if (index.value_or(ordinal) != ordinal) continue;
    ScalarMap gpu = PropertiesOf((*gpus)[ordinal], ordinal, root);
    if (best.empty() || FindNumber(gpu, "vram_free_bytes") > FindNumber(best, "vram_free_bytes")) {
      best = std::move(gpu);
    }
  }
  best["gpu_count"] = count;
  return best;
}

}  // namespace fedagg

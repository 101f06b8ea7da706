// This program asks the CUDA driver about the visible GPUs, and writes the report that gpu_record.h
// describes. Its only argument is the driver's path. The probe embeds the program, so it may link
// only with the C library.

#include <dlfcn.h>

#include <array>
#include <cstdio>

#include "client/probe/gpu_record.h"

namespace fedagg::probe {
namespace {

// One of NVIDIA's libraries, loaded at run time. Function types come from the arguments of each
// call, so a client builds without the CUDA Toolkit. Each function returns zero for success.
class Library {
 public:
  explicit Library(const char* name) : handle_(dlopen(name, RTLD_NOW | RTLD_LOCAL)) {}

  // Returns false if the call fails, or if the library or the function is missing. The arguments
  // must have exactly the types that the function declares.
  template <typename... Arguments>
  bool Call(const char* name, Arguments... arguments) const {
    void* const function = handle_ != nullptr ? dlsym(handle_, name) : nullptr;
    return function != nullptr &&
           reinterpret_cast<int (*)(Arguments...)>(function)(arguments...) == 0;
  }

 private:
  void* handle_;
};

constexpr int kAttributeIntegrated = 18;  // CU_DEVICE_ATTRIBUTE_INTEGRATED

// This is nvmlMemory_t.
struct NvmlMemory {
  unsigned long long total;
  unsigned long long free;
  unsigned long long used;
};

// NVML needs no CUDA context. It numbers the GPUs differently from CUDA, so the device is found by
// its UUID. The UUID's text starts with "GPU" for a whole card, and with "MIG" for a MIG instance.
int64_t FreeBytesFromNvml(const Library& driver, int device) {
  static const Library nvml("libnvidia-ml.so.1");
  static const bool started = nvml.Call("nvmlInit_v2");
  std::array<unsigned char, 16> uuid{};
  if (!started || !driver.Call("cuDeviceGetUuid_v2", uuid.data(), device)) {
    return GpuRecord::kUnknown;
  }
  for (const char* prefix : std::array{"GPU", "MIG"}) {
    std::array<char, 48> text{};
    int length = std::snprintf(text.data(), text.size(), "%s", prefix);
    for (size_t i = 0; i < uuid.size(); ++i) {
      const bool starts_group = i == 0 || i == 4 || i == 6 || i == 8 || i == 10;
      length += std::snprintf(text.data() + length, text.size() - length, "%s%02x",
                              starts_group ? "-" : "", uuid[i]);
    }
    void* handle = nullptr;
    NvmlMemory memory{};
    if (nvml.Call("nvmlDeviceGetHandleByUUID", static_cast<const char*>(text.data()), &handle) &&
        nvml.Call("nvmlDeviceGetMemoryInfo", handle, &memory)) {
      return static_cast<int64_t>(memory.free);
    }
  }
  return GpuRecord::kUnknown;
}

// CUDA reports free memory only inside a context, and counts that context's own memory as used.
int64_t FreeBytesFromContext(const Library& driver, int device) {
  void* context = nullptr;
  if (!driver.Call("cuDevicePrimaryCtxRetain", &context, device)) return GpuRecord::kUnknown;
  size_t free = 0;
  size_t total = 0;
  bool known = driver.Call("cuCtxPushCurrent_v2", context);
  if (known) {
    known = driver.Call("cuMemGetInfo_v2", &free, &total);
    driver.Call("cuCtxPopCurrent_v2", &context);
  }
  driver.Call("cuDevicePrimaryCtxRelease_v2", device);
  return known ? static_cast<int64_t>(free) : GpuRecord::kUnknown;
}

GpuRecord Describe(const Library& driver, int ordinal) {
  GpuRecord gpu;
  int device = 0;
  if (!driver.Call("cuDeviceGet", &device, ordinal)) return gpu;
  if (!driver.Call("cuDeviceGetName", gpu.name.data(), 255, device)) gpu.name = {};
  if (size_t total = 0; driver.Call("cuDeviceTotalMem_v2", &total, device)) {
    gpu.total_bytes = static_cast<int64_t>(total);
  }
  if (int value = 0; driver.Call("cuDeviceGetAttribute", &value, kAttributeIntegrated, device)) {
    gpu.integrated = value != 0 ? 1 : 0;
  }
  if (gpu.integrated == 1) return gpu;
  gpu.free_bytes = FreeBytesFromNvml(driver, device);
  if (gpu.free_bytes == GpuRecord::kUnknown) gpu.free_bytes = FreeBytesFromContext(driver, device);
  return gpu;
}

bool Report(const char* driver_path) {
  std::FILE* const report = fdopen(kReportDescriptor, "wb");
  if (report == nullptr) return false;
  const Library driver(driver_path);
  int count = 0;
  if (!driver.Call("cuInit", 0U) || !driver.Call("cuDeviceGetCount", &count)) count = 0;
  std::fwrite(&count, sizeof(count), 1, report);
  for (int ordinal = 0; ordinal < count; ++ordinal) {
    const GpuRecord gpu = Describe(driver, ordinal);
    std::fwrite(&gpu, sizeof(gpu), 1, report);
  }
  return std::fclose(report) == 0;
}

}  // namespace
}  // namespace fedagg::probe

int main(int count, char** arguments) {
  return count == 2 && fedagg::probe::Report(arguments[1]) ? 0 : 1;
}

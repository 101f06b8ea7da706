#include "core/system/memory_limit.h"

#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <optional>
#include <thread>
#include <vector>

#include "core/system/control_group.h"
#include "core/system/proc_file.h"
#include "core/text/units.h"

namespace fedagg {
namespace {

std::optional<size_t> ResourceLimit(int resource) {
  rlimit limit{};
  if (getrlimit(resource, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY) return std::nullopt;
  return limit.rlim_cur;
}

// Estimates the memory of all threads' stacks. The server starts some threads of its own, and gRPC
// and oneTBB start more for each core.
size_t BytesOfStacks() {
  constexpr size_t kStackBytes = size_t{8} << 20;
  return (size_t{20} + std::thread::hardware_concurrency()) * kStackBytes;
}

}  // namespace

size_t PhysicalMemoryBytes() {
  return static_cast<size_t>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGE_SIZE));
}

MemoryLimit MemoryLimit::Tightest(const std::filesystem::path& root) {
  const size_t machine =
      ProcFile(root / "proc/meminfo").Size("MemTotal").value_or(PhysicalMemoryBytes());
  std::vector<MemoryLimit> limits = {{"the machine's memory", machine, machine}};
  if (const std::optional<size_t> group = ControlGroupLimits::Read(root).memory_bytes) {
    limits.push_back({"the control group's limit", *group, *group});
  }
  const ProcFile status(root / "proc/self/status");
  const auto add_resource_limit = [&](std::string_view source, int resource,
                                      std::string_view usage_key) {
    const std::optional<size_t> bytes = ResourceLimit(resource);
    if (!bytes) return;
    const size_t taken = status.Size(usage_key).value_or(0) + BytesOfStacks();
    limits.push_back({source, *bytes, *bytes - std::min(*bytes, taken)});
  };
  add_resource_limit("the address space limit (ulimit -v)", RLIMIT_AS, "VmSize");
  add_resource_limit("the data limit (ulimit -d)", RLIMIT_DATA, "VmData");
  return std::ranges::min(limits, {}, &MemoryLimit::usable_bytes);
}

std::string MemoryLimit::Describe() const {
  return fmt::format("{} of {}", source, FormatSize(bytes));
}

bool IsAddressSpaceLimited() { return ResourceLimit(RLIMIT_AS).has_value(); }

bool HasMemoryUlimit() { return IsAddressSpaceLimited() || ResourceLimit(RLIMIT_DATA).has_value(); }

}  // namespace fedagg

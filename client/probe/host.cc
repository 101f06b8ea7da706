#include <sched.h>
#include <sys/utsname.h>

#include <algorithm>
#include <cmath>
#include <thread>

#include "client/probe/parts.h"
#include "client/probe/probe.h"
#include "core/system/control_group.h"
#include "core/system/proc_file.h"

namespace fedagg {
namespace {

// Counts the logical processors that this process may run on.
int64_t UsableCores() {
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) return CPU_COUNT(&allowed);
  return std::thread::hardware_concurrency();
}

}  // namespace

ScalarMap ProbeHost(const std::filesystem::path& root) {
  ScalarMap properties = probe::Processor(root);
  properties.merge(probe::Board(root));
  if (utsname system{}; uname(&system) == 0) properties["cpu_arch"] = std::string(system.machine);

  const auto limits = ControlGroupLimits::Read(root);
  int64_t cores = UsableCores();
  if (limits.cores) {
    properties["cpu_limit"] = *limits.cores;
    cores = std::min<int64_t>(cores, std::llround(std::ceil(*limits.cores)));
  }
  properties["cpu_cores"] = cores;

  auto ram = ProcFile(root / "proc/meminfo").Size("MemTotal");
  if (limits.memory_bytes) {
    properties["ram_limit_bytes"] = *limits.memory_bytes;
    ram = std::min(ram.value_or(*limits.memory_bytes), *limits.memory_bytes);
  }
  if (ram) properties["ram_bytes"] = *ram;
  return properties;
}

}  // namespace fedagg

#include <sched.h>
#include <sys/utsname.h>

#include <cmath>
#include <thread>

#include "client/probe/probe.h"
#include "core/base/proc_file.h"

namespace fedagg {
namespace {

// The logical processors that this process may run on.
int64_t UsableCores() {
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) return CPU_COUNT(&allowed);
  return std::thread::hardware_concurrency();
}

std::optional<std::string> Family(const ProcFile& cpuinfo) {
  auto vendor = cpuinfo.Value("vendor_id");
  const auto family = cpuinfo.Value("cpu family");
  if (!vendor || !family) return std::nullopt;
  if (vendor == "GenuineIntel") vendor = "Intel";
  if (vendor == "AuthenticAMD") vendor = "AMD";
  return fmt::format("{} family {}", *vendor, *family);
}

// The top speed where it is known: the present one says more about the load than the processor.
std::optional<double> Megahertz(const std::filesystem::path& root, const ProcFile& cpuinfo) {
  const ProcFile top(root / "sys/devices/system/cpu/cpu0/cpufreq/cpuinfo_max_freq");
  if (const auto kilohertz = ParseNumber<double>(top.text())) return *kilohertz / 1000;
  return ParseNumber<double>(cpuinfo.Value("cpu MHz").value_or(""));
}

}  // namespace

ScalarMap ProbeHost(const std::filesystem::path& root) {
  ScalarMap properties = {{"cpu_cores", UsableCores()}};
  if (utsname system{}; uname(&system) == 0) properties["cpu_arch"] = std::string(system.machine);

  const ProcFile cpuinfo(root / "proc/cpuinfo");
  if (const auto family = Family(cpuinfo)) properties["cpu_family"] = *family;
  if (const auto model = cpuinfo.Value("model name")) properties["cpu_model"] = Printable(*model);
  if (const auto mhz = Megahertz(root, cpuinfo)) {
    properties["cpu_mhz"] = int64_t{std::llround(*mhz)};
  }
  if (const auto ram = ProcFile(root / "proc/meminfo").Size("MemTotal")) {
    properties["ram_bytes"] = *ram;
  }
  return properties;
}

}  // namespace fedagg

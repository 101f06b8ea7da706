#include "core/system/control_group.h"

#include <algorithm>
#include <vector>

#include "core/system/proc_file.h"

namespace fedagg {
namespace {

namespace fs = std::filesystem;

// Version 1 of cgroups writes "no limit" as a number near 2^63.
constexpr int64_t kNoLimit = int64_t{1} << 60;

template <typename T>
void LowerTo(std::optional<T>& limit, T value) {
  limit = std::min(limit.value_or(value), value);
}

// Returns the folders of this process's group under `controller`, and of every group above it.
// Inside a container, the group's path may be the path on the host. Then only the top folder
// exists, and it is the container's group.
std::vector<fs::path> Groups(const fs::path& root, const ProcFile& memberships,
                             std::string_view controller) {
  std::vector<fs::path> folders = {root / "sys/fs/cgroup" / controller};
  for (const std::string_view line : memberships.Lines()) {  // "ID:CONTROLLER,...:/PATH"
    const size_t first = line.find(':');
    const size_t second = line.find(':', first + 1);
    if (second == std::string_view::npos) continue;
    const std::string listed = fmt::format(",{},", line.substr(first + 1, second - first - 1));
    if (listed.find(fmt::format(",{},", controller)) == std::string::npos) continue;
    for (const fs::path& name : fs::path(line.substr(second + 1)).relative_path()) {
      if (name == "..") break;
      folders.push_back(folders.back() / name);
    }
  }
  return folders;
}

}  // namespace

ControlGroupLimits ControlGroupLimits::Read(const fs::path& root) {
  ControlGroupLimits limits;
  const auto on_quota = [&](std::string_view quota, std::string_view period) {
    const auto share = ParseNumber<uint64_t>(quota);  // "max" and -1 mean no limit.
    const auto whole = ParseNumber<uint64_t>(period);
    if (share > 0 && whole > 0) {
      LowerTo(limits.cores, static_cast<double>(*share) / static_cast<double>(*whole));
    }
  };
  const auto on_memory = [&](const fs::path& file) {
    const auto bytes = ParseNumber<int64_t>(ProcFile(file).text());
    if (bytes > 0 && bytes < kNoLimit) LowerTo(limits.memory_bytes, *bytes);
  };

  const ProcFile memberships(root / "proc/self/cgroup");
  // Version 2 has no controller name.
  for (const fs::path& group : Groups(root, memberships, "")) {
    const ProcFile file(group / "cpu.max");
    const std::string_view both = file.text();
    on_quota(both.substr(0, both.find(' ')), both.substr(both.find(' ') + 1));
    on_memory(group / "memory.max");
    on_memory(group / "memory.high");  // Above this, the group almost stops running.
  }
  for (const fs::path& group : Groups(root, memberships, "cpu")) {
    on_quota(ProcFile(group / "cpu.cfs_quota_us").text(),
             ProcFile(group / "cpu.cfs_period_us").text());
  }
  for (const fs::path& group : Groups(root, memberships, "memory")) {
    on_memory(group / "memory.limit_in_bytes");
  }
  return limits;
}

}  // namespace fedagg

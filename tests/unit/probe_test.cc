// Tests the probe on fake /proc and /sys trees.

#include "client/probe/probe.h"

#include "core/system/memory_limit.h"
#include "tests/support/matchers.h"
#include "tests/support/temporary_folder.h"

namespace fedagg {
namespace {

using namespace std::string_literals;
using testing::ElementsAre;
using testing::IsSupersetOf;

constexpr int64_t kGiB = int64_t{1} << 30;

std::string ArmCpuinfo(const std::vector<const char*>& parts, const char* implementer = "0x41") {
  std::string text;
  for (size_t i = 0; i < parts.size(); ++i) {
    text += fmt::format(
        "processor\t: {}\nmodel name\t: ARMv8 Processor rev 1 (v8l)\nCPU implementer\t: {}\n"
        "CPU architecture: 8\nCPU part\t: {}\n\n",
        i, implementer, parts[i]);
  }
  return text;
}

void WriteZones(const TemporaryFolder& root,
                const std::vector<std::pair<const char*, const char*>>& zones) {
  for (size_t i = 0; i < zones.size(); ++i) {
    root.Write(fmt::format("sys/class/thermal/thermal_zone{}/type", i), zones[i].first);
    root.Write(fmt::format("sys/class/thermal/thermal_zone{}/temp", i), zones[i].second);
  }
}

TEST(MemoryLimit, IsTheTightestOfTheMachineAndEachGroupAbove) {
  const TemporaryFolder root;
  const auto tightest = [&] { return MemoryLimit::Tightest(root.path()).Describe(); };
  root.Write("proc/meminfo", "MemTotal: 8388608 kB\n");
  root.Write("proc/self/cgroup", "0::/pod/container\n");
  root.Write("sys/fs/cgroup/pod/container/memory.max", "max\n");
  root.Write("sys/fs/cgroup/memory.max", std::to_string(16 * kGiB));
  EXPECT_EQ(tightest(), "the machine's memory of 8 GiB");
  root.Write("sys/fs/cgroup/pod/memory.max", std::to_string(4 * kGiB));
  EXPECT_EQ(tightest(), "the control group's limit of 4 GiB");
  root.Write("sys/fs/cgroup/pod/container/memory.high", std::to_string(2 * kGiB));
  EXPECT_EQ(tightest(), "the control group's limit of 2 GiB");
}

TEST(Probe, ReadsProcAndPrefersTheTopClockSpeed) {
  const TemporaryFolder root;
  root.Write("proc/cpuinfo",
             "processor\t: 0\nvendor_id\t: GenuineIntel\ncpu family\t: 6\nmodel\t\t: 85\n"
             "model name\t: Xeon @ 2.50GHz\ncpu MHz\t\t: 799.6\n\nprocessor\t: 1\ncpu MHz\t: 1\n");
  root.Write("proc/meminfo", "MemTotal:        4194304 kB\n");
  EXPECT_THAT(ProbeHost(root.path()), IsSupersetOf(ScalarMap{{"cpu_family", "Intel family 6"s},
                                                             {"cpu_model", "Xeon @ 2.50GHz"s},
                                                             {"cpu_mhz", int64_t{800}},
                                                             {"ram_bytes", 4 * kGiB}}));
  root.Write("sys/devices/system/cpu/cpu0/cpufreq/cpuinfo_max_freq", "3500000\n");
  EXPECT_EQ(ProbeHost(root.path()).at("cpu_mhz"), Scalar(int64_t{3500}));
}

TEST(Probe, LeavesOutWhatItCannotFind) {
  const TemporaryFolder root;
  EXPECT_THAT(ProbeHost(root.path()),
              ElementsAre(testing::Key("cpu_arch"), testing::Key("cpu_cores")));
}

TEST(Probe, KnowsAJetson) {
  const TemporaryFolder root;
  root.Write("proc/cpuinfo", ArmCpuinfo({"0xd42", "0xd42"}));
  root.Write("proc/device-tree/model", "NVIDIA Orin Nano Developer Kit\0"s);
  root.Write("proc/device-tree/compatible", "nvidia,p3767-0005\0nvidia,tegra234\0"s);
  root.Write("sys/devices/system/cpu/cpu0/cpufreq/cpuinfo_max_freq", "1510400\n");
  root.Write("sys/devices/system/cpu/cpu0/cpufreq/scaling_max_freq", "960000\n");
  root.Write("var/lib/nvpmodel/status", "pmode:0010 fmode:quiet\n");
  root.Write("etc/nvpmodel.conf",
             "# < POWER_MODEL ID=10 NAME=mode_name >\n< POWER_MODEL ID=1 NAME=15W >\n"
             "CPU_ONLINE CORE_0 1\n< POWER_MODEL ID=10 NAME=7W >\n");
  WriteZones(root, {{"CPU-therm\n", "47500\n"},
                    {"gpu-thermal\n", "-256000\n"},
                    {"cv0-thermal\n", ""},
                    {"PMIC-Die\n", "100000\n"},
                    {"tj-thermal\n", "51250\n"}});
  EXPECT_THAT(ProbeHost(root.path()),
              IsSupersetOf(ScalarMap{{"board", "NVIDIA Orin Nano Developer Kit"s},
                                     {"board_family", "jetson"s},
                                     {"cpu_family", "Arm Cortex-A78AE"s},
                                     {"cpu_model", "Cortex-A78AE"s},
                                     {"cpu_mhz", int64_t{960}},
                                     {"power_mode", "7W"s},
                                     {"temperature_celsius", 51.25}}));
  root.Write("etc/nvpmodel.conf", "");
  EXPECT_EQ(ProbeHost(root.path()).at("power_mode"), Scalar("mode 10"s));
}

TEST(Probe, KnowsBoardsInContainersThatHideTheDeviceTree) {
  const TemporaryFolder pi;
  pi.Write("proc/cpuinfo", ArmCpuinfo({"0xd0b"}) + "Model\t\t: Raspberry Pi 5 Model B Rev 1.0\n");
  WriteZones(pi, {{"cpu-thermal\n", "61000\n"}});
  EXPECT_THAT(ProbeHost(pi.path()),
              IsSupersetOf(ScalarMap{{"board", "Raspberry Pi 5 Model B Rev 1.0"s},
                                     {"board_family", "raspberry-pi"s},
                                     {"cpu_model", "Cortex-A76"s},
                                     {"temperature_celsius", 61.0}}));
  const TemporaryFolder jetson;
  jetson.Write("etc/nv_tegra_release", "# R36 (release)\n");
  EXPECT_EQ(ProbeHost(jetson.path()).at("board_family"), Scalar("jetson"s));
}

TEST(Probe, NamesMixedAndUnknownArmCores) {
  const TemporaryFolder root;
  root.Write("proc/cpuinfo", ArmCpuinfo({"0xd05", "0xd05", "0xd0b"}));
  root.Write("sys/devices/system/cpu/cpu0/cpufreq/cpuinfo_max_freq", "1800000\n");
  root.Write("sys/devices/system/cpu/cpu2/cpufreq/cpuinfo_max_freq", "2400000\n");
  EXPECT_THAT(ProbeHost(root.path()),
              IsSupersetOf(ScalarMap{{"cpu_family", "Arm Cortex-A76"s},
                                     {"cpu_model", "Cortex-A55 + Cortex-A76"s},
                                     {"cpu_mhz", int64_t{2400}}}));
  root.Write("proc/cpuinfo", ArmCpuinfo({"0x001"}, "0x51"));
  EXPECT_EQ(ProbeHost(root.path()).at("cpu_family"), Scalar("Qualcomm part 0x001"s));
}

TEST(Probe, KeepsToTheTightestLimitsOfItsControlGroups) {
  using Files = std::vector<std::pair<std::string, const char*>>;
  const std::pair<const char*, Files> hosts[] = {
      {"0::/pods/one\n",
       {{"pods/cpu.max", "50000 100000\n"},
        {"pods/one/cpu.max", "max 100000\n"},
        {"pods/memory.max", "4294967296\n"},
        {"pods/one/memory.max", "1073741824\n"},
        {"pods/other/memory.max", "1\n"}}},
      {"0::/../outside\n",
       {{"cpu.max", "50000 100000\n"},
        {"memory.max", "1073741824\n"},
        {"../outside/memory.max", "1\n"}}},
      {"5:memory:/docker/abc\n4:cpuset:/pinned\n3:cpu,cpuacct:/job\n0::/\n",
       {{"cpu/cpu.cfs_quota_us", "-1\n"},
        {"cpu/cpu.cfs_period_us", "100000\n"},
        {"cpu/job/cpu.cfs_quota_us", "25000\n"},
        {"cpu/job/cpu.cfs_period_us", "50000\n"},
        {"memory/memory.limit_in_bytes", "1073741824\n"}}}};
  for (const auto& [memberships, files] : hosts) {
    const TemporaryFolder root;
    root.Write("proc/meminfo", "MemTotal: 8388608 kB\n");
    root.Write("proc/self/cgroup", memberships);
    for (const auto& [name, text] : files) root.Write("sys/fs/cgroup/" + name, text);
    EXPECT_THAT(ProbeHost(root.path()), IsSupersetOf(ScalarMap{{"cpu_cores", int64_t{1}},
                                                               {"cpu_limit", 0.5},
                                                               {"ram_bytes", kGiB},
                                                               {"ram_limit_bytes", kGiB}}))
        << memberships;
  }
}

TEST(Probe, TakesNonsenseAndTheAbsenceOfLimitsForUnknown) {
  const TemporaryFolder root;
  root.Write("proc/cpuinfo", "processor: x\nCPU implementer: ?\nCPU part:\ncpu MHz: nan\n");
  root.Write("proc/self/cgroup", "junk\n:\n0::\n");
  root.Write("sys/fs/cgroup/cpu.max", "1 0\n");
  root.Write("sys/fs/cgroup/memory.max", "max\n");
  root.Write("sys/fs/cgroup/memory/memory.limit_in_bytes", "9223372036854771712\n");
  root.Write("var/lib/nvpmodel/status", "pmode:\n");
  WriteZones(root, {{"cpu", "hot"}});
  EXPECT_THAT(ProbeHost(root.path()),
              ElementsAre(testing::Key("cpu_arch"), testing::Key("cpu_cores")));
}

}  // namespace
}  // namespace fedagg

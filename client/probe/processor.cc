#include <algorithm>
#include <array>
#include <cmath>
#include <vector>

#include <fmt/ranges.h>

#include "client/probe/parts.h"
#include "core/system/proc_file.h"

namespace fedagg::probe {
namespace {

struct IdName {
  unsigned id;
  std::string_view text;
};

constexpr auto kImplementers = std::to_array<IdName>({{0x41, "Arm"},
                                                      {0x42, "Broadcom"},
                                                      {0x43, "Cavium"},
                                                      {0x46, "Fujitsu"},
                                                      {0x48, "HiSilicon"},
                                                      {0x4e, "NVIDIA"},
                                                      {0x51, "Qualcomm"},
                                                      {0x53, "Samsung"},
                                                      {0x61, "Apple"},
                                                      {0xc0, "Ampere"}});

// Each id is the implementer followed by the part number, as in the processor's ID register.
constexpr auto kCores = std::to_array<IdName>(
    {{0x41'c07, "Cortex-A7"},   {0x41'd03, "Cortex-A53"},    {0x41'd04, "Cortex-A35"},
     {0x41'd05, "Cortex-A55"},  {0x41'd07, "Cortex-A57"},    {0x41'd08, "Cortex-A72"},
     {0x41'd09, "Cortex-A73"},  {0x41'd0a, "Cortex-A75"},    {0x41'd0b, "Cortex-A76"},
     {0x41'd0c, "Neoverse-N1"}, {0x41'd0d, "Cortex-A77"},    {0x41'd40, "Neoverse-V1"},
     {0x41'd41, "Cortex-A78"},  {0x41'd42, "Cortex-A78AE"},  {0x41'd44, "Cortex-X1"},
     {0x41'd46, "Cortex-A510"}, {0x41'd47, "Cortex-A710"},   {0x41'd48, "Cortex-X2"},
     {0x41'd49, "Neoverse-N2"}, {0x41'd4d, "Cortex-A715"},   {0x41'd4e, "Cortex-X3"},
     {0x41'd4f, "Neoverse-V2"}, {0x41'd80, "Cortex-A520"},   {0x41'd81, "Cortex-A720"},
     {0x41'd82, "Cortex-X4"},   {0x41'd83, "Neoverse-V3AE"}, {0x41'd84, "Neoverse-V3"},
     {0x41'd85, "Cortex-X925"}, {0x41'd87, "Cortex-A725"},   {0x4e'003, "Denver 2"},
     {0x4e'004, "Carmel"}});

std::string FindName(std::span<const IdName> names, unsigned id, std::string fallback) {
  const auto name = std::ranges::find(names, id, &IdName::id);
  return name != names.end() ? std::string(name->text) : std::move(fallback);
}

std::optional<unsigned> Hexadecimal(std::string_view text) {
  return text.starts_with("0x") ? ParseNumber<unsigned>(text.substr(2), 16) : std::nullopt;
}

// Returns a core's maximum speed, which a power mode may lower. The current speed is less useful,
// because it mostly reflects the load.
std::optional<double> TopMegahertz(const std::filesystem::path& root, std::string_view number) {
  const auto folder = root / fmt::format("sys/devices/system/cpu/cpu{}/cpufreq", number);
  std::optional<double> top;
  for (const char* file : {"cpuinfo_max_freq", "scaling_max_freq"}) {
    const auto kilohertz = ParseNumber<uint32_t>(ProcFile(folder / file).text());
    if (kilohertz) top = std::min(top.value_or(INFINITY), *kilohertz / 1000.0);
  }
  return top;
}

// A processor may have several kinds of core. cpu_model lists them all, and cpu_family names the
// fastest kind.
void AddArmCoreNames(const ProcFile& cpuinfo, size_t fastest, ScalarMap& properties) {
  const auto implementers = cpuinfo.Values("CPU implementer");
  const auto parts = cpuinfo.Values("CPU part");
  std::vector<std::string> kinds;
  for (size_t i = 0; i < std::min(implementers.size(), parts.size()); ++i) {
    const auto implementer = Hexadecimal(implementers[i]);
    const auto part = Hexadecimal(parts[i]);
    if (!implementer || !part) continue;
    const std::string core =
        FindName(kCores, *implementer << 12 | *part, fmt::format("part {:#05x}", *part));
    if (kinds.empty() || i == fastest) {
      const std::string maker =
          FindName(kImplementers, *implementer, fmt::format("{:#x}", *implementer));
      properties["cpu_family"] = fmt::format("{} {}", maker, core);
    }
    if (std::ranges::count(kinds, core) == 0) kinds.push_back(core);
  }
  if (!kinds.empty()) properties["cpu_model"] = fmt::to_string(fmt::join(kinds, " + "));
}

std::optional<std::string> X86Family(const ProcFile& cpuinfo) {
  auto vendor = cpuinfo.Value("vendor_id");
  const auto family = cpuinfo.Value("cpu family");
  if (!vendor || !family) return std::nullopt;
  if (vendor == "GenuineIntel") vendor = "Intel";
  if (vendor == "AuthenticAMD") vendor = "AMD";
  return EscapeControl(fmt::format("{} family {}", *vendor, *family));
}

}  // namespace

ScalarMap Processor(const std::filesystem::path& root) {
  const ProcFile cpuinfo(root / "proc/cpuinfo");
  std::vector<std::optional<double>> speeds;
  for (const std::string_view number : cpuinfo.Values("processor")) {
    speeds.push_back(TopMegahertz(root, number));
  }
  const auto fastest = std::ranges::max_element(speeds);
  const auto megahertz = fastest != speeds.end() && *fastest
                             ? *fastest
                             : ParseNumber<double>(cpuinfo.Value("cpu MHz").value_or(""));

  ScalarMap properties;
  if (megahertz > 0) properties["cpu_mhz"] = int64_t{std::llround(*megahertz)};
  if (const auto family = X86Family(cpuinfo)) properties["cpu_family"] = *family;
  if (const auto model = cpuinfo.Value("model name"))
    properties["cpu_model"] = EscapeControl(*model);
  AddArmCoreNames(cpuinfo, fastest - speeds.begin(), properties);
  return properties;
}

}  // namespace fedagg::probe

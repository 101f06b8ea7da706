#include <algorithm>

#include "client/probe/parts.h"
#include "core/system/proc_file.h"
#include "core/text/text.h"

namespace fedagg::probe {
namespace {

bool Has(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}

// Reads a node of the device tree. Each string in the result ends in a zero byte.
std::string DeviceTree(const std::filesystem::path& root, const char* node) {
  for (const char* tree : {"proc/device-tree", "sys/firmware/devicetree/base"}) {
    const ProcFile file(root / tree / node);
    if (!file.text().empty()) return std::string(file.text());
  }
  return {};
}

// Containers hide the device tree, but a Raspberry Pi also has its model in /proc/cpuinfo.
std::string ModelOf(const std::filesystem::path& root) {
  const std::string model = DeviceTree(root, "model");
  if (!model.empty()) return EscapeControl(Trim(model.substr(0, model.find('\0'))));
  return EscapeControl(ProcFile(root / "proc/cpuinfo").Value("Model").value_or(""));
}

// Returns the text after `label` in `line`, up to the next white space or '>'.
std::string_view WordAfter(std::string_view line, std::string_view label) {
  if (!Has(line, label)) return {};
  line.remove_prefix(line.find(label) + label.size());
  return line.substr(0, line.find_first_of(" \t\n>"));
}

// A Jetson's nvpmodel records the current mode as "pmode:0002". Its configuration names the modes
// in lines such as "< POWER_MODEL ID=2 NAME=15W >".
std::optional<std::string> PowerMode(const std::filesystem::path& root) {
  const ProcFile status(root / "var/lib/nvpmodel/status");
  const auto mode = ParseNumber<unsigned>(WordAfter(status.text(), "pmode:"));
  if (!mode) return std::nullopt;
  const ProcFile configuration(root / "etc/nvpmodel.conf");
  for (const std::string_view line : configuration.Lines()) {
    if (!line.starts_with('<') || !Has(line, "POWER_MODEL")) continue;
    if (ParseNumber<unsigned>(WordAfter(line, "ID=")) != mode) continue;
    return EscapeControl(WordAfter(line, "NAME="));
  }
  return fmt::format("mode {}", *mode);
}

// Returns the temperature of the processor's hottest sensor. Other sensors are ignored: they may
// belong to a battery, and one sensor on older Jetsons always reads 100 degrees. A sensor that is
// powered down reads far below zero, and is ignored too.
std::optional<double> Temperature(const std::filesystem::path& root) {
  std::optional<double> hottest;
  for (int zone = 0;; ++zone) {
    const auto folder = root / fmt::format("sys/class/thermal/thermal_zone{}", zone);
    if (!Exists(folder)) return hottest;
    const std::string type = LowerCase(ProcFile(folder / "type").text());
    const auto names = {"cpu", "gpu", "soc", "core", "tj-", "x86_pkg"};
    if (std::ranges::none_of(names, [&](const char* name) { return Has(type, name); })) continue;
    const auto thousandths = ParseNumber<int>(ProcFile(folder / "temp").text());
    if (!thousandths || *thousandths < -60'000 || *thousandths > 150'000) continue;
    hottest = std::max(hottest, std::optional(*thousandths / 1000.0));
  }
}

}  // namespace

ScalarMap Board(const std::filesystem::path& root) {
  ScalarMap properties;
  const std::string model = ModelOf(root);
  if (!model.empty()) properties["board"] = model;
  if (Has(DeviceTree(root, "compatible"), "nvidia,tegra") ||
      Exists(root / "etc/nv_tegra_release")) {
    properties["board_family"] = std::string("jetson");
  } else if (model.starts_with("Raspberry Pi")) {
    properties["board_family"] = std::string("raspberry-pi");
  }
  if (const auto mode = PowerMode(root)) properties["power_mode"] = *mode;
  if (const auto celsius = Temperature(root)) properties["temperature_celsius"] = *celsius;
  return properties;
}

}  // namespace fedagg::probe

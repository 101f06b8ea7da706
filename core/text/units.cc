#include "core/text/units.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <optional>
#include <span>

#include "core/text/text.h"

namespace fedagg {
namespace {

struct Unit {
  std::string_view name;
  double factor;
};

constexpr auto kTimeUnits =
    std::to_array<Unit>({{"ms", 1e-3}, {"s", 1}, {"m", 60}, {"h", 3600}, {"d", 86400}});
constexpr auto kBinaryUnits = std::to_array<Unit>(
    {{"B", 1}, {"KiB", 0x1p10}, {"MiB", 0x1p20}, {"GiB", 0x1p30}, {"TiB", 0x1p40}});
constexpr auto kDecimalUnits =
    std::to_array<Unit>({{"kB", 1e3}, {"MB", 1e6}, {"GB", 1e9}, {"TB", 1e12}});
constexpr auto kKubernetesUnits =
    std::to_array<Unit>({{"Ki", 0x1p10}, {"Mi", 0x1p20}, {"Gi", 0x1p30}, {"Ti", 0x1p40}});

std::optional<double> ParseQuantity(std::string_view text, std::span<const Unit> units) {
  text = Trim(text);
  const size_t split = std::min(text.find_first_not_of("0123456789."), text.size());
  const auto number = ParseNumber<double>(text.substr(0, split));
  const std::string_view suffix = Trim(text.substr(split));
  if (!number || suffix.empty()) return number;
  for (const Unit& unit : units) {
    if (LowerCase(unit.name) == LowerCase(suffix)) return *number * unit.factor;
  }
  return std::nullopt;
}

// Formats `value` to one decimal place, in the largest unit that is not greater than the value.
std::string FormatQuantity(double value, std::span<const Unit> units, std::string_view gap) {
  Unit chosen = units.front();
  for (const Unit& unit : units) {
    if (value >= unit.factor) chosen = unit;
  }
  return fmt::format("{:g}{}{}", std::round(value / chosen.factor * 10) / 10, gap, chosen.name);
}

}  // namespace

Result<Duration> ParseDuration(std::string_view text) {
  constexpr double kYear = 365 * 86400.0;
  const auto seconds = ParseQuantity(text, kTimeUnits);
  if (!seconds) return Fail("'{}' is not a time such as 500ms, 90s, 10m or 2h", text);
  if (*seconds > kYear) return Fail("'{}' is over the limit of 365d", text);
  return std::chrono::round<Duration>(std::chrono::duration<double>(*seconds));
}

Result<uint64_t> ParseSize(std::string_view text) {
  auto bytes = ParseQuantity(text, kBinaryUnits);
  if (!bytes) bytes = ParseQuantity(text, kDecimalUnits);
  if (!bytes) bytes = ParseQuantity(text, kKubernetesUnits);
  if (!bytes || *bytes >= 0x1p63) return Fail("'{}' is not a size such as 500MB or 4GiB", text);
  return static_cast<uint64_t>(std::llround(*bytes));
}

std::string FormatDuration(Duration duration) {
  return FormatQuantity(Seconds(duration), kTimeUnits, "");
}

std::string FormatSize(uint64_t bytes) {
  return FormatQuantity(static_cast<double>(bytes), kBinaryUnits, " ");
}

}  // namespace fedagg

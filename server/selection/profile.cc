#include "server/selection/profile.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "core/text/text.h"
#include "core/text/units.h"

namespace fedagg {
namespace {

constexpr std::array<std::string_view, 4> kStrengthKeys = {"vram_free_bytes", "cpu_cores",
                                                           "cpu_mhz", "ram_bytes"};

bool Holds(const ScalarMap& properties, std::string_view key, const Scalar& value) {
  const auto entry = properties.find(key);
  return entry != properties.end() && entry->second == value;
}

// The estimate only has to rank clients until they have been timed. Each value is clamped, so that
// an absurd claim counts for no more than a large machine.
std::optional<double> EstimateSpeed(const ScalarMap& properties) {
  const auto bounded = [&](std::string_view key, double min, double fallback, double max) {
    return std::clamp(FindNumber(properties, key).value_or(fallback), min, max);
  };
  const auto vram =
      FindNumber(properties, "vram_total_bytes") ? "vram_total_bytes" : "vram_free_bytes";
  const bool has_gpu = FindNumber(properties, "gpu_count") > 0 || FindNumber(properties, vram) > 0;
  if (!has_gpu && !FindNumber(properties, "cpu_cores")) return std::nullopt;

  const double cores =
      std::min(bounded("cpu_cores", 1, 4, 256), bounded("cpu_limit", 0.1, 256, 256));
  const double cpu = std::min(cores, std::sqrt(cores)) * bounded("cpu_mhz", 200, 2000, 6000) / 1000;
  if (!has_gpu || Holds(properties, "backend", std::string("cpu"))) return cpu;
  if (Holds(properties, "vram_shared", true)) return 4 * cpu;
  return cpu + 20 * std::sqrt(bounded(vram, 0x1p30, 0x1p32, 0x1p38) / 0x1p30);
}

std::optional<double> RankOf(const ScalarMap& properties, const RankKey& rank) {
  const auto entry = properties.find(rank.key);
  if (entry == properties.end()) return std::nullopt;
  const auto* flag = std::get_if<bool>(&entry->second);
  const auto value = flag != nullptr ? (*flag ? 1.0 : 0.0) : AsNumber(entry->second);
  return value && rank.smallest_first ? -*value : value;
}

// Each property that the plan names, with the flag that names it.
std::set<std::pair<std::string, std::string_view>> FlagsAndKeys(const SelectionPlan& plan) {
  std::set<std::pair<std::string, std::string_view>> uses;
  const auto add = [&](const std::string& flag, const Expression& expression) {
    for (const Condition& condition : expression.conditions()) uses.emplace(flag, condition.key);
  };
  if (plan.require) add("--require", *plan.require);
  for (const HardwareClass& hardware_class : plan.classes) {
    add("--class " + hardware_class.name, hardware_class.members);
  }
  if (plan.rank_by) uses.emplace("--rank-by", plan.rank_by->key);
  for (const std::string& key : plan.node_properties) uses.emplace("--node-properties", key);
  return uses;
}

}  // namespace

Profile Profile::Of(const ScalarMap& properties, const SelectionPlan& plan) {
  Profile profile{.estimated_speed = EstimateSpeed(properties)};
  if (const auto why = plan.require ? plan.require->WhyNot(properties) : std::nullopt) {
    profile.unmet = "does not meet --require: " + *why;
  }
  const auto match = std::ranges::find_if(plan.classes, [&](const HardwareClass& hardware_class) {
    return !hardware_class.members.WhyNot(properties);
  });
  if (match != plan.classes.end()) profile.hardware_class = match->name;

  if (plan.rank_by) profile.strength[0] = RankOf(properties, *plan.rank_by).value_or(kUnknown);
  std::ranges::transform(kStrengthKeys, profile.strength.begin() + 1, [&](std::string_view key) {
    return FindNumber(properties, key).value_or(kUnknown);
  });
  return profile;
}

std::string RequiredValues(const ScalarMap& properties, const SelectionPlan& plan) {
  std::set<std::string> values;
  for (const Condition& condition : plan.require->conditions()) {
    const auto entry = properties.find(condition.key);
    if (entry == properties.end()) continue;
    std::string text =
        fmt::format("{} is {}", condition.key, Truncate(ToString(entry->second), 100));
    const double number = AsNumber(entry->second).value_or(0);
    if (condition.key.ends_with("_bytes") && number >= 1024 && number < 0x1p63) {
      text += " or " + FormatSize(static_cast<uint64_t>(number));
    }
    values.insert(std::move(text));
  }
  return values.empty() ? "" : fmt::format(" ({})", fmt::join(values, ", "));
}

ScalarMap FitConfigFor(const Profile& profile, const SelectionPlan& plan, ScalarMap common) {
  const std::string prefix = profile.hardware_class + '.';
  for (const auto& [key, value] : plan.class_config) {
    if (key.starts_with(prefix)) common[key.substr(prefix.size())] = value;
  }
  return common;
}

std::vector<std::string_view> UnrankableKeys(const ScalarMap& properties,
                                             const SelectionPlan& plan) {
  std::vector<std::string_view> keys;
  if (plan.rank_by && properties.contains(plan.rank_by->key) &&
      !RankOf(properties, *plan.rank_by)) {
    keys.emplace_back(plan.rank_by->key);
  }
  for (const std::string_view key : kStrengthKeys) {
    if (properties.contains(key) && !FindNumber(properties, key)) keys.push_back(key);
  }
  return keys;
}

std::string NamedKeys(const SelectionPlan& plan) {
  std::set<std::string_view> keys;
  for (const auto& [flag, key] : FlagsAndKeys(plan)) keys.insert(key);
  return fmt::to_string(fmt::join(keys, "\n"));
}

std::vector<std::string> MissingKeys(std::span<const ScalarMap* const> fleet,
                                     const SelectionPlan& plan) {
  const auto uses = FlagsAndKeys(plan);
  if (uses.empty()) return {};

  std::set<std::string_view> reported;
  for (const ScalarMap* properties : fleet) {
    for (const auto& [key, value] : *properties) reported.insert(key);
  }
  const std::vector<std::string_view> known(reported.begin(), reported.end());
  std::vector<std::string> sentences;
  for (const auto& [flag, key] : uses) {
    if (reported.contains(key)) continue;
    const std::string shown = Truncate(key, 64);
    sentences.push_back(fmt::format("no client has '{}', which {} uses", shown, flag));
    if (!known.empty())
      sentences.back() += fmt::format("; the nearest is '{}'", ClosestMatch(shown, known));
  }
  return sentences;
}

}  // namespace fedagg

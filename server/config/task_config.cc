#include "server/config/task_config.h"

#include <algorithm>
#include <set>

#include "core/text/units.h"
#include "proto/limits.h"
#include "server/selection/profile.h"

namespace fedagg {
namespace {

// The most bytes that a number, or the length of a text, takes on the wire.
constexpr size_t kMaxScalarOverheadBytes = 11;

// `flag` is the flag that set `config`. The keys for the round's number are added here.
Status CheckConfig(std::string_view flag, ScalarMap config, const RunPlan& plan) {
  if (!config.emplace(kRoundKey, int64_t{0}).second) {
    return Fail("{} cannot set {}: the server does", flag, kRoundKey);
  }
  for (const std::string& key : plan.round_keys) {
    if (config.emplace(key, int64_t{0}).second) continue;
    return Fail("{} cannot set {}: --round-key sends the round's number there", flag, key);
  }
  if (config.size() > kMaxMapEntries) {
    return Fail("{}: {} keys, with those for the round's number, are over the limit of {}", flag,
                config.size(), kMaxMapEntries);
  }
  size_t bytes = 0;
  for (const auto& [key, value] : config) {
    FEDAGG_TRY(CheckKeySize(key).In(flag));
    const auto* text = std::get_if<std::string>(&value);
    bytes += key.size() + kMaxScalarOverheadBytes + (text != nullptr ? text->size() : 0);
  }
  if (bytes <= kMaxEnvelopeBytes) return {};
  return Fail("{}: {} bytes of keys and values are over the limit of {}", flag, bytes,
              FormatSize(kMaxEnvelopeBytes));
}

}  // namespace

Status CheckKeySize(std::string_view key) {
  if (key.size() <= kMaxKeyBytes) return {};
  return Fail("the key '{}' is over the limit of {} bytes", Truncate(key, 32), kMaxKeyBytes);
}

Status CheckHookConfig(TaskKind kind, ScalarMap config, const RunPlan& plan) {
  // A hook may return the round's number, as Flower's examples do. The server sets it anyway.
  config.erase(std::string(kRoundKey));
  for (const std::string& key : plan.round_keys) config.erase(key);
  if (kind != TaskKind::kFit) return CheckConfig("--evaluate-config", std::move(config), plan);
  for (const HardwareClass& hardware_class : plan.selection.classes) {
    const Profile member{.hardware_class = hardware_class.name};
    FEDAGG_TRY(CheckConfig("--fit-config", FitConfigFor(member, plan.selection, config), plan));
  }
  return CheckConfig("--fit-config", std::move(config), plan);
}

Status CheckTaskConfigs(const RunPlan& plan) {
  FEDAGG_TRY(CheckConfig("--round-key", {}, plan));
  FEDAGG_TRY(CheckConfig("--fit-config", plan.fit_config, plan));
  FEDAGG_TRY(CheckConfig("--evaluate-config", plan.evaluate_config, plan));
  for (const HardwareClass& hardware_class : plan.selection.classes) {
    const Profile member{.hardware_class = hardware_class.name};
    FEDAGG_TRY(
        CheckConfig("--class-config", FitConfigFor(member, plan.selection, plan.fit_config), plan)
            .In("class " + hardware_class.name));
  }
  return {};
}

}  // namespace fedagg

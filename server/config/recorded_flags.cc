#include "server/config/recorded_flags.h"

#include <algorithm>
#include <array>

#include "core/crypto/hash.h"
#include "core/text/text.h"

namespace fedagg {
namespace {

// A secret is given in a file, so only its path is a flag's value. But users put their own secrets
// into commands, into URLs, and into the entries that tasks carry.
std::string WithoutSecret(std::string_view flag, const std::string& value) {
  constexpr auto kSecretWords = std::to_array<std::string_view>(
      {"token", "secret", "passw", "passphrase", "key", "credential", "auth"});
  // The key of an entry follows the flag's name. More entries may be in the value.
  const size_t dot = flag.find('.');
  std::string key = LowerCase(dot != std::string_view::npos ? flag.substr(dot) : "");
  if (flag.find("-config") != flag.npos && value.find('=') != value.npos) key += LowerCase(value);
  const auto is_in_key = [&](std::string_view word) { return key.find(word) != key.npos; };
  const bool is_plain = ParseNumber<float>(value).has_value() && value.size() < 8;
  if (std::ranges::any_of(kSecretWords, is_in_key) && !is_plain) return "(withheld)";
  if (flag == "evaluate-command") return "(withheld; its SHA-256 is " + crypto::Sha256(value) + ")";
  const size_t scheme = value.find("://");
  if (scheme == std::string::npos) return value;
  const std::string url = value.substr(0, value.find('?'));
  const size_t at = url.rfind('@');
  return at == std::string::npos || at < scheme ? url
                                                : url.substr(0, scheme + 3) + url.substr(at + 1);
}

}  // namespace

Settings WithoutSecrets(Settings settings) {
  for (auto& [flag, value] : settings) value = WithoutSecret(flag, value);
  return settings;
}

RecordedConfiguration ToRecord(const ServerConfig& config) {
  RecordedConfiguration record{config.flag_values, config.flag_defaults};
  for (const Settings* of_host : {&config.fixed_settings, &config.other_settings}) {
    for (const auto& [name, value] : *of_host) record.given[name] = value;
  }
  if (config.pipeline.make_rule) record.given["rule"] = config.pipeline.rule;
  record.given = WithoutSecrets(std::move(record.given));
  for (const auto& [flag, value] : record.given)
    record.defaults.erase(flag.substr(0, flag.find('.')));
  // These replace the descriptions of defaults that depend on the run.
  const auto settle = [&](const char* flag, auto value) {
    if (!record.given.contains(flag)) record.defaults[flag] = fmt::to_string(value);
  };
  const RunPlan& plan = config.plan;
  settle("seed", plan.seed);
  settle("evaluate-every", plan.evaluate_every);
  if (plan.privacy) settle("dp-noise", plan.privacy->release.noise_multiplier);
  return record;
}

}  // namespace fedagg

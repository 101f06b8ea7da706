#include "server/config/recorded_flags.h"

#include <regex>
#include <sstream>

#include "core/crypto/hash.h"

namespace fedagg {
namespace {

constexpr const char* kWithheld = "(withheld)";

bool NamesASecret(std::string_view key) {
  static const std::regex secret("token(?!s|iz)|secret|passw|passphrase|key|credential|auth",
                                 std::regex::icase);
  return std::regex_search(key.begin(), key.end(), secret);
}

// An entry's key follows the flag's name after a dot. Or the value lists entries as KEY=VALUE.
bool HasSecretEntry(std::string_view flag, const std::string& value) {
  if (const size_t dot = flag.find('.'); dot != flag.npos) return NamesASecret(flag.substr(dot));
  if (!flag.ends_with("-config")) return false;
  std::istringstream words(value);
  for (std::string word; words >> word;) {
    const size_t equals = word.find('=');
    if (equals != word.npos && NamesASecret(word.substr(0, equals))) return true;
  }
  return false;
}

// A URL's user and query may be secret. If it is unclear where they are, all of the text is.
std::string WithoutSecretsOfUrl(const std::string& text) {
  const size_t host = text.find("://");
  const size_t at = text.rfind('@');
  const size_t query = text.find('?');
  if (host == text.npos || (at == text.npos && query == text.npos)) return text;
  const bool has_user = at != text.npos;
  if (text.find(' ') != text.npos || query < host || (has_user && (at < host || query < at))) {
    return kWithheld;
  }
  std::string url = text.substr(0, query);
  return has_user ? url.erase(host + 3, at - host - 2) : url;
}

// The server's own secrets are in files, so only their paths are flags' values. But users put their
// secrets into commands, into URLs, and into the entries that tasks carry.
std::string WithoutSecret(std::string_view flag, const std::string& value) {
  if (HasSecretEntry(flag, value)) return kWithheld;
  if (flag == "evaluate-command") return "(withheld; its SHA-256 is " + crypto::Sha256(value) + ")";
  return WithoutSecretsOfUrl(value);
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
  for (const auto& [flag, value] : record.given) {
    record.defaults.erase(flag.substr(0, flag.find('.')));
  }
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

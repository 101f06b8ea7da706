#include "cli/settings/record_uses.h"

namespace fedagg::cli {
namespace {

// The help gives the default at its end, in brackets.
std::string DefaultOf(const Flag& flag) {
  if (!flag.help.ends_with(']')) return flag.value_name.empty() ? "false" : "none";
  const size_t begin = flag.help.rfind('[') + 1;
  return flag.help.substr(begin, flag.help.size() - 1 - begin);
}

}  // namespace

void RecordUses(Flag& flag, ServerConfig& config) {
  config.flag_defaults[flag.name] = DefaultOf(flag);
  const bool takes_pairs = flag.set_pair != nullptr;
  flag.set = [&config, name = flag.name, set = flag.set, takes_pairs](std::string_view text) {
    config.given_flags.insert(name);
    const size_t equals = takes_pairs ? text.find('=') : std::string_view::npos;
    if (equals == std::string_view::npos) {
      config.flag_values[name] = text;
    } else {
      config.flag_values[fmt::format("{}.{}", name, Trim(text.substr(0, equals)))] =
          Trim(text.substr(equals + 1));
    }
    return set(text);
  };
  if (!takes_pairs) return;
  flag.set_pair = [&config, name = flag.name, set = flag.set_pair](std::string_view key,
                                                                   Scalar value) {
    config.flag_values[fmt::format("{}.{}", name, key)] = ToString(value);
    return set(key, std::move(value));
  };
}

}  // namespace fedagg::cli

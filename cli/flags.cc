#include "cli/flags.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include <fmt/ranges.h>

#include "cli/typed_scalar.h"
#include "core/log/log.h"
#include "core/text/unicode.h"
#include "core/text/units.h"

namespace fedagg::cli {
namespace {

Status SetPair(ScalarMap& pairs, const KeyCheck& check_key, std::string_view key, Scalar value) {
  FEDAGG_TRY(CheckKeyText(key));
  if (check_key) FEDAGG_TRY(check_key(key));
  if (!IsUtf8(ToString(value))) return Fail("the entry '{}' is not UTF-8", key);
  pairs.insert_or_assign(std::string(key), std::move(value));
  return {};
}

}  // namespace

Flag::Flag(std::string its_name, std::string its_value_name, std::string its_help, Setter setter,
           PairSetter pair_setter)
    : name(std::move(its_name)),
      value_name(std::move(its_value_name)),
      help(std::move(its_help)),
      set(std::move(setter)),
      set_pair(std::move(pair_setter)) {}

Status Flag::SetList(std::span<const std::string> entries) const {
  for (const std::string& entry : entries) FEDAGG_TRY(set(entry));
  return set(fmt::to_string(fmt::join(entries, ",")));
}

Result<LogFormat> ParseLogFormat(std::string_view text) {
  if (text != "text" && text != "json") return Fail("'{}' is not text or json", text);
  return text == "json" ? LogFormat::kJson : LogFormat::kText;
}

Flag LogFormatFlag() {
  return {"log-format", "NAME", "text, or json for an object on each line [text]",
          [](std::string_view text) -> Status {
            SetLogFormat(FEDAGG_TRY(ParseLogFormat(text)));
            return {};
          }};
}

Flag PairsFlag(std::string name, std::string help, ScalarMap& pairs, std::string value_name,
               KeyCheck check_key) {
  const PairSetter set_pair = std::bind_front(SetPair, std::ref(pairs), std::move(check_key));
  const auto set = [set_pair, value_name](std::string_view text) -> Status {
    const size_t equals = text.find('=');
    if (equals == std::string_view::npos) return Fail("'{}' is not {}", text, value_name);
    const std::string_view key = Trim(text.substr(0, equals));
    const std::string_view value = Trim(text.substr(equals + 1));
    return set_pair(key, FEDAGG_TRY(TypedScalar(value).In(Truncate(key, 64))));
  };
  return {std::move(name), std::move(value_name), std::move(help), set, set_pair};
}

Status CheckKeyText(std::string_view key) {
  if (key.empty()) return Fail("a key is empty");
  if (!IsUtf8(key)) return Fail("the key '{}' is not UTF-8", key);
  return CheckSpacesArePlain(key).In(fmt::format("the key '{}'", Truncate(key, 64)));
}

Result<const Flag*> FindFlag(std::span<const Flag> flags, std::string_view name) {
  std::string dashed(name);
  std::ranges::replace(dashed, '_', '-');
  const auto flag = std::ranges::find(flags, dashed, &Flag::name);
  if (flag != flags.end()) return &*flag;
  std::vector<std::string_view> names;
  for (const Flag& known : flags) names.emplace_back(known.name);
  return Fail("unknown option '{}'; the nearest is '{}'", Truncate(name, 64),
              ClosestMatch(Truncate(dashed, 64), names));
}

}  // namespace fedagg::cli

#include "cli/flags.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include <fmt/ranges.h>

#include "core/base/file.h"
#include "core/base/log.h"
#include "core/base/units.h"

namespace fedagg::cli {
namespace {

bool IsOneOf(std::string_view text, std::initializer_list<std::string_view> spellings) {
  return std::ranges::count(spellings, text) > 0;
}

std::optional<Scalar> TypedInteger(std::string_view text) {
  const int base = text.starts_with("0x") ? 16 : text.starts_with("0o") ? 8 : 10;
  if (base != 10) text.remove_prefix(2);
  if (const auto number = ParseNumber<int64_t>(text, base)) return *number;
  if (const auto number = ParseNumber<uint64_t>(text, base)) return *number;
  return std::nullopt;
}

std::optional<Scalar> TypedNumber(std::string_view text) {
  using Limits = std::numeric_limits<double>;
  const bool negative = text.starts_with('-');
  const std::string_view digits = text.substr(negative || text.starts_with('+') ? 1 : 0);
  if (IsOneOf(text, {".nan", ".NaN", ".NAN"})) return Limits::quiet_NaN();
  if (IsOneOf(digits, {".inf", ".Inf", ".INF"})) return (negative ? -1 : 1) * Limits::infinity();
  if (digits.find_first_of("0123456789.") != 0) return std::nullopt;  // "nan" and "inf" are text.
  if (!negative) text = digits;
  if (auto integer = TypedInteger(text)) return integer;
  if (const auto number = ParseNumber<double>(text)) return *number;
  return std::nullopt;
}

// Clients require keys and text to be UTF-8.
Status SetPair(ScalarMap& pairs, std::string_view key, Scalar value) {
  if (key.empty()) return Fail("a key is empty");
  if (!IsUtf8(key) || !IsUtf8(ToString(value))) return Fail("the entry '{}' is not UTF-8", key);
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

Flag LogFormatFlag() {
  return {"log-format", "NAME", "text, or json for an object on each line [text]",
          [](std::string_view text) -> Status {
            if (text != "text" && text != "json") return Fail("'{}' is not text or json", text);
            SetLogFormat(text == "json" ? LogFormat::kJson : LogFormat::kText);
            return {};
          }};
}

Flag PairsFlag(std::string name, std::string help, ScalarMap& pairs, std::string value_name) {
  const auto set = [&pairs, value_name](std::string_view text) -> Status {
    const size_t equals = text.find('=');
    if (equals == std::string_view::npos) return Fail("'{}' is not {}", text, value_name);
    return SetPair(pairs, Trim(text.substr(0, equals)), TypedScalar(Trim(text.substr(equals + 1))));
  };
  return {std::move(name), std::move(value_name), std::move(help), set,
          std::bind_front(SetPair, std::ref(pairs))};
}

Result<std::string> NonEmpty(std::string_view text) {
  if (text.empty()) return Fail("the value is empty");
  return std::string(text);
}

Result<bool> TrueOrFalse(std::string_view text) {
  if (IsOneOf(text, {"true", "True", "TRUE"})) return true;
  if (IsOneOf(text, {"false", "False", "FALSE"})) return false;
  return Fail("'{}' is not true or false", text);
}

Result<double> NumberFromZero(std::string_view text) {
  const auto number = ParseNumber<double>(text);
  if (number && std::isfinite(*number) && *number >= 0) return *number;
  return Fail("'{}' is not a number from 0", text);
}

Result<std::string> ReadSecret(std::string_view path) {
  const std::string text = FEDAGG_TRY(File::ReadAll(path, 4096));
  const std::string_view secret = Trim(WithoutByteOrderMark(text));
  if (secret.empty()) return Fail("{} is empty", path);
  return std::string(secret);
}

Result<Duration> PositiveDuration(std::string_view text) {
  const Duration duration = FEDAGG_TRY(ParseDuration(text));
  if (duration < std::chrono::milliseconds(1)) return Fail("'{}' is under the least, 1ms", text);
  return duration;
}

Scalar TypedScalar(std::string_view text) {
  if (text.size() >= 2 && text.front() == text.back() && text.find_first_of("'\"") == 0) {
    return std::string(text.substr(1, text.size() - 2));
  }
  if (const auto flag = TrueOrFalse(text); flag.ok()) return *flag;
  return TypedNumber(text).value_or(std::string(text));
}

Result<const Flag*> FindFlag(std::span<const Flag> flags, std::string_view name) {
  std::string dashed(name);
  std::ranges::replace(dashed, '_', '-');
  const auto flag = std::ranges::find(flags, dashed, &Flag::name);
  if (flag != flags.end()) return &*flag;
  std::vector<std::string_view> names;
  for (const Flag& known : flags) names.emplace_back(known.name);
  return Fail("unknown option '{}'; the nearest is '{}'", Shortened(name, 64),
              Nearest(Shortened(dashed, 64), names));
}

}  // namespace fedagg::cli

#include "cli/typed_scalar.h"

#include <algorithm>
#include <cctype>
#include <limits>

#include "core/text/parse.h"
#include "core/text/text.h"
#include "core/text/unicode.h"

namespace fedagg::cli {
namespace {

using Words = std::initializer_list<std::string_view>;

constexpr std::string_view kDigits = "0123456789";
constexpr std::string_view kMinusSign = "\u2212";
constexpr std::string_view kEnDash = "\u2013";

bool StartsWithOneOf(std::string_view text, Words words) {
  return std::ranges::any_of(words, [&](std::string_view word) { return text.starts_with(word); });
}

bool ConsistsOf(std::string_view text, std::string_view letters) {
  return !text.empty() && text.find_first_not_of(letters) == std::string_view::npos;
}

std::string_view WithoutSign(std::string_view text) {
  for (const std::string_view sign : Words{"+", "-", kMinusSign, kEnDash}) {
    if (text.starts_with(sign)) return text.substr(sign.size());
  }
  return text;
}

// Whether `text` looks like a decimal number without a sign, however large it is.
bool IsDecimal(std::string_view text) {
  if (text.find_first_of("0123456789.") != 0) return false;  // "nan" and "inf" are text.
  double ignored = 0;
  return std::from_chars(text.data(), text.data() + text.size(), ignored).ptr ==
         text.data() + text.size();
}

// Returns the base of an unsigned number with a prefix, such as 0xff. Returns nothing for other
// text.
std::optional<int> PrefixedBase(std::string_view text) {
  if (text.starts_with("0x") && ConsistsOf(text.substr(2), "0123456789abcdefABCDEF")) return 16;
  if (text.starts_with("0o") && ConsistsOf(text.substr(2), "01234567")) return 8;
  if (text.starts_with("0b") && ConsistsOf(text.substr(2), "01")) return 2;
  return std::nullopt;
}

Result<Scalar> ToInteger(bool negative, std::string_view digits, int base) {
  const std::string number = fmt::format("{}{}", negative ? "-" : "", digits);
  if (const auto value = ParseNumber<int64_t>(number, base)) return *value;
  if (const auto value = ParseNumber<uint64_t>(number, base)) return *value;
  return Fail("does not fit in an integer of 64 bits");
}

// `text` is a decimal or a prefixed number, with or without a sign.
Result<Scalar> ToNumber(std::string_view text) {
  if (StartsWithOneOf(text, {kMinusSign, kEnDash})) {
    return Fail("starts with a typographic dash: write a plain - for a number");
  }
  const bool negative = text.starts_with('-');
  const std::string_view digits = WithoutSign(text);
  if (const auto base = PrefixedBase(digits)) return ToInteger(negative, digits.substr(2), *base);
  if (ConsistsOf(digits, kDigits)) {
    if (digits.size() == 1 || digits.front() != '0') return ToInteger(negative, digits, 10);
    return Fail("may be decimal or octal: write a number without leading zeros");
  }
  if (const auto value = ParseNumber<double>(digits)) return negative ? -*value : *value;
  return Fail("does not fit in a float of 64 bits");
}

// Whether `text` contains a second setting, as in "0.05,epochs=2".
bool HasAnotherPair(std::string_view text) {
  const auto is_in_key = [](unsigned char letter) {
    return std::isalnum(letter) != 0 || letter >= 0x80 || letter == '_' || letter == '-' ||
           letter == '.';
  };
  for (size_t equals = text.find('='); equals != std::string_view::npos;
       equals = text.find('=', equals + 1)) {
    if (text.substr(equals).starts_with("==")) continue;
    size_t end = equals;
    while (end > 0 && text[end - 1] == ' ') --end;
    size_t begin = end;
    while (begin > 0 && is_in_key(text[begin - 1])) --begin;
    if (begin > 0 && begin < end && ConsistsOf(text.substr(begin - 1, 1), ",; \t\n")) return true;
  }
  return false;
}

// Fails if the user probably did not mean this value as plain text.
Status CheckIsMeantAsText(std::string_view text) {
  std::string lower = LowerCase(text);
  if (IsOneOf(lower, {"yes", "no", "on", "off", "true", "false"})) {
    return Fail("is not a boolean here: write true or false");
  }
  if (IsOneOf(lower, {"null", "~"})) return Fail("is no value: leave the key out");
  std::erase_if(lower, [](char letter) { return ConsistsOf({&letter, 1}, "_,' "); });
  if (const std::string_view digits = WithoutSign(lower);
      IsDecimal(digits) || PrefixedBase(digits)) {
    return Fail("is not a number here: write one such as 10000 or 0.05, without separators");
  }
  if (StartsWithOneOf(text, {"\u201C", "\u201D", "\u201E", "\u2018", "\u2019", "\u00AB"})) {
    return Fail("has typographic quotes, which would be part of the value: remove them");
  }
  if (HasAnotherPair(text)) return Fail("holds another KEY=VALUE: give each one separately");
  return {};
}

// The message of an error starts with a verb. The caller puts the value in front of it.
Result<Scalar> TypeUnquoted(std::string_view text) {
  using Limits = std::numeric_limits<double>;
  if (const Result<bool> boolean = TrueOrFalse(text); boolean.ok()) return *boolean;
  if (IsOneOf(text, {".nan", ".NaN", ".NAN"})) return Limits::quiet_NaN();
  if (IsOneOf(text, {".inf", ".Inf", ".INF", "+.inf", "+.Inf", "+.INF"})) return Limits::infinity();
  if (IsOneOf(text, {"-.inf", "-.Inf", "-.INF"})) return -Limits::infinity();
  const std::string_view digits = WithoutSign(text);
  if (IsDecimal(digits) || PrefixedBase(digits)) return ToNumber(text);
  FEDAGG_TRY(CheckIsMeantAsText(text));
  return std::string(text);
}

Result<Scalar> Unquote(std::string_view text) {
  const size_t closing = text.find(text.front(), 1);
  if (closing == text.size() - 1) return std::string(text.substr(1, closing - 1));
  return Fail("{} {}", Truncate(text, 64),
              closing == std::string_view::npos
                  ? "has a quote that is not closed"
                  : "goes on after its closing quote: give each KEY=VALUE separately, or put the "
                    "other kind of quotes around all of the text");
}

}  // namespace

Result<Scalar> TypedScalar(std::string_view text) {
  if (StartsWithOneOf(text, {"'", "\""})) return Unquote(text);
  const std::string shown = fmt::format("'{}'", Truncate(text, 64));
  FEDAGG_TRY(CheckSpacesArePlain(text).In(shown));
  Result<Scalar> value = TypeUnquoted(text);
  if (value.ok()) return value;
  return Fail("{} {}; for text, put it in quotes, which in a shell is '\"{}\"'", shown,
              value.error().message, Truncate(text, 64));
}

}  // namespace fedagg::cli

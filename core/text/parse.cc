#include "core/text/parse.h"

#include <cmath>

#include "core/text/text.h"
#include "core/text/units.h"

namespace fedagg {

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

Result<Duration> PositiveDuration(std::string_view text) {
  const Duration duration = FEDAGG_TRY(ParseDuration(text));
  if (duration < std::chrono::milliseconds(1)) return Fail("'{}' is under the least, 1ms", text);
  return duration;
}

}  // namespace fedagg

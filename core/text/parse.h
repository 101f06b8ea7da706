#pragma once

#include <algorithm>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "core/base/clock.h"
#include "core/base/result.h"
#include "core/text/text.h"

// Parsers for the values of settings. Each parser takes text and returns a Result.
namespace fedagg {

using Setter = std::function<Status(std::string_view)>;

// Returns a setter that parses its text into `target`, which must outlive the setter.
template <typename Target, typename Parser>
Setter Into(Target& target, Parser parse) {
  return [&target, parse](std::string_view text) -> Status {
    target = FEDAGG_TRY(parse(text));
    return {};
  };
}

Result<std::string> NonEmpty(std::string_view text);
Result<bool> TrueOrFalse(std::string_view text);
Result<double> NumberFromZero(std::string_view text);
Result<Duration> PositiveDuration(std::string_view text);

// Returns a parser for a comma-separated list, which reads each entry with `parse`. Empty text
// gives an empty list.
template <typename Parser>
auto ListOf(Parser parse) {
  using Entry = std::remove_cvref_t<decltype(*parse(std::string_view()))>;
  return [=](std::string_view text) -> Result<std::vector<Entry>> {
    std::vector<Entry> list;
    for (size_t begin = 0; !text.empty() && begin <= text.size();) {
      const size_t end = std::min(text.find(',', begin), text.size());
      list.push_back(FEDAGG_TRY(parse(Trim(text.substr(begin, end - begin)))));
      begin = end + 1;
    }
    return list;
  };
}

// Returns a parser for an integer from `min` to `max`, inclusive.
inline auto WholeNumber(uint64_t min, uint64_t max = 1'000'000'000) {
  return [=](std::string_view text) -> Result<uint64_t> {
    const auto number = ParseNumber<uint64_t>(text);
    if (number && *number >= min && *number <= max) return *number;
    return Fail("'{}' is not a whole number from {} to {}", text, min, max);
  };
}

}  // namespace fedagg

#pragma once

#include <functional>
#include <limits>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/base/clock.h"
#include "core/base/result.h"
#include "core/base/scalar.h"
#include "core/base/text.h"

namespace fedagg::cli {

using Setter = std::function<Status(std::string_view)>;
using PairSetter = std::function<Status(std::string_view, Scalar)>;
using KeyCheck = std::function<Status(std::string_view)>;

// One setting. The command line and the configuration file are both read from a list of these, so
// the two cannot drift apart.
struct Flag {
  Flag(std::string its_name, std::string its_value_name, std::string its_help, Setter setter,
       PairSetter pair_setter = nullptr);

  std::string name;        // Without the dashes.
  std::string value_name;  // Empty for a switch, whose setter gets "true" or "false".
  std::string help;
  Setter set;
  PairSetter set_pair;  // Of a repeatable KEY=VALUE flag, for a file that has them as a map.

  // A list is written with commas, or in a file as a YAML list.
  bool TakesList() const { return value_name.ends_with(",..."); }
  // GROUP.KEY=VALUE may be written in a file as a map of maps.
  bool TakesGroups() const { return value_name.ends_with(".KEY=VALUE"); }

  // Tries each entry alone first, so that an error is about what the user wrote.
  Status SetList(std::span<const std::string> entries) const;
};

// Setters refer to their targets, which must outlive them.
template <typename Target, typename Parser>
Setter Into(Target& target, Parser parse) {
  return [&target, parse](std::string_view text) -> Status {
    target = FEDAGG_TRY(parse(text));
    return {};
  };
}

// A repeatable KEY=VALUE flag. Each key must pass CheckKeyText, and `check_key` if there is one.
Flag PairsFlag(std::string name, std::string help, ScalarMap& pairs,
               std::string value_name = "KEY=VALUE", KeyCheck check_key = nullptr);

// Fails for a key that is empty, is not UTF-8, or has a space that only looks like a plain one.
Status CheckKeyText(std::string_view key);

// It takes effect as it is set, so it should come first.
Flag LogFormatFlag();

// Parsers, for Into.
Result<std::string> NonEmpty(std::string_view text);
Result<bool> TrueOrFalse(std::string_view text);
Result<double> NumberFromZero(std::string_view text);
Result<Duration> PositiveDuration(std::string_view text);

// The text of a file, without the spaces and line ends around it.
Result<std::string> ReadSecret(std::string_view path);

inline constexpr const char* kPasswordVariable = "FEDAGG_MQTT_PASSWORD";

// Entries between commas, each read by `parse`. No text at all is an empty list.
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

inline auto WholeNumber(uint64_t least, uint64_t most = 1'000'000'000) {
  return [=](std::string_view text) -> Result<uint64_t> {
    const auto number = ParseNumber<uint64_t>(text);
    if (number && *number >= least && *number <= most) return *number;
    return Fail("'{}' is not a whole number from {} to {}", text, least, most);
  };
}

// The flag called `name`, with - and _ alike; else an error that names the nearest.
Result<const Flag*> FindFlag(std::span<const Flag> flags, std::string_view name);

}  // namespace fedagg::cli

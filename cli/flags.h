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
#include "core/text/parse.h"

namespace fedagg::cli {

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

// A repeatable KEY=VALUE flag. Each key must pass CheckKeyText, and `check_key` if there is one.
Flag PairsFlag(std::string name, std::string help, ScalarMap& pairs,
               std::string value_name = "KEY=VALUE", KeyCheck check_key = nullptr);

// Fails for a key that is empty, is not UTF-8, or has a space that only looks like a plain one.
Status CheckKeyText(std::string_view key);

// It takes effect as it is set, so it should come first.
Flag LogFormatFlag();

// The flag called `name`, with - and _ alike; else an error that names the nearest.
Result<const Flag*> FindFlag(std::span<const Flag> flags, std::string_view name);

}  // namespace fedagg::cli

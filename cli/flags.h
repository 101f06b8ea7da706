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
#include "core/log/log.h"
#include "core/text/parse.h"

namespace fedagg::cli {

using PairSetter = std::function<Status(std::string_view, Scalar)>;
using KeyCheck = std::function<Status(std::string_view)>;

// One setting. The command line and the configuration file are read with the same list of flags, so
// they always accept the same settings.
struct Flag {
  Flag(std::string its_name, std::string its_value_name, std::string its_help, Setter setter,
       PairSetter pair_setter = nullptr);

  std::string name;        // Without the dashes.
  std::string value_name;  // Empty for a switch, whose setter gets "true" or "false".
  std::string help;
  Setter set;
  // Sets one pair of a KEY=VALUE flag. A configuration file gives such pairs as a map.
  PairSetter set_pair;

  // A list is written with commas. In a file it may also be a YAML list.
  bool TakesList() const { return value_name.ends_with(",..."); }
  // GROUP.KEY=VALUE may be written in a file as a map of maps.
  bool TakesGroups() const { return value_name.ends_with(".KEY=VALUE"); }

  // Sets a list. Each entry is tried alone first, so that an error quotes what the user wrote.
  Status SetList(std::span<const std::string> entries) const;
};

// A repeatable KEY=VALUE flag. Each key must pass CheckKeyText, and `check_key` if there is one.
Flag PairsFlag(std::string name, std::string help, ScalarMap& pairs,
               std::string value_name = "KEY=VALUE", KeyCheck check_key = nullptr);

// Fails for a key that is empty, is not UTF-8, or has a space that only looks like a plain one.
Status CheckKeyText(std::string_view key);

Result<LogFormat> ParseLogFormat(std::string_view text);

// This flag takes effect as soon as it is set, so it should be first in a list of flags.
Flag LogFormatFlag();

// Finds the flag called `name`, and treats - and _ as the same. If there is no such flag, the error
// suggests the closest name.
Result<const Flag*> FindFlag(std::span<const Flag> flags, std::string_view name);

}  // namespace fedagg::cli

#pragma once

#include <string>
#include <vector>

#include "core/base/scalar.h"
#include "server/selection/tokens.h"

namespace fedagg {

// In this order, `and` is the lesser of two and `or` the greater.
enum class Truth { kFalse, kUnknown, kTrue };

// One question about one property, such as `ram_bytes >= 4GiB`.
struct Condition {
  enum Relation { kIsAmong, kDiffers, kBelow, kAtMost, kAbove, kAtLeast, kContains, kExists };

  static Result<Condition> Parse(Tokens& tokens);

  // Unknown if the property is absent, or of another type than the values.
  Truth For(const ScalarMap& properties) const;

  std::string text;
  std::string key;
  Relation relation = kIsAmong;
  std::vector<Scalar> values;  // All of one type.
};

// Whether it is one of the probe's keys, and that holds text.
bool IsTextKey(std::string_view key);

}  // namespace fedagg

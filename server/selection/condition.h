#pragma once

#include <string>
#include <vector>

#include "core/base/scalar.h"
#include "server/selection/tokens.h"

namespace fedagg {

// With this order, `and` is the minimum of two values, and `or` is the maximum.
enum class Truth { kFalse, kUnknown, kTrue };

// A test of one property, such as `ram_bytes >= 4GiB`.
struct Condition {
  enum Relation { kIsAmong, kDiffers, kBelow, kAtMost, kAbove, kAtLeast, kContains, kExists };

  static Result<Condition> Parse(Tokens& tokens);

  // Returns kUnknown if the property is missing, or if its type differs from that of `values`.
  Truth For(const ScalarMap& properties) const;

  std::string text;
  std::string key;
  Relation relation = kIsAmong;
  std::vector<Scalar> values;  // All values have the same type.
};

// Whether `key` is a property that the hardware probe reports as text.
bool IsTextKey(std::string_view key);

}  // namespace fedagg

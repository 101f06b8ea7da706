#pragma once

#include <limits>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/base/result.h"
#include "core/base/scalar.h"

namespace fedagg {

inline constexpr size_t kMaxCount = 1'000'000'000;

// The values that a numeric option may have: from `min` up to, but not including, `below`.
struct Range {
  double min;
  double below;
  std::string_view description;
};

inline constexpr Range kPositive{std::numeric_limits<double>::denorm_min(),
                                 std::numeric_limits<double>::infinity(), "a number above 0"};
inline constexpr Range kFraction{0, 1, "a number from 0 to below 1"};

// Returns the user's KEY=VALUE options as checked, typed values. It remembers which keys were
// requested, so that any other key can be reported as unknown. Keys must be string literals.
class Options {
 public:
  // `owner` names the stage that takes the options, for error messages.
  Options(std::string owner, ScalarMap values)
      : owner_(std::move(owner)), values_(std::move(values)) {}

  // Each of these returns nothing, or false, if the user did not give the option.
  Result<std::optional<size_t>> Count(std::string_view key, size_t min = 1, size_t max = kMaxCount);
  Result<std::optional<double>> Number(std::string_view key, const Range& range);
  Result<bool> Switch(std::string_view key);
  std::optional<std::string> Text(std::string_view key);

  // Call this after every stage has read its options.
  Status CheckNoneUnknown() const;

 private:
  const Scalar* Find(std::string_view key);
  Error InvalidValue(std::string_view key, std::string_view expected) const;

  std::string owner_;
  ScalarMap values_;
  std::vector<std::string_view> known_;
};

}  // namespace fedagg

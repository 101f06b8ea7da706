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

// The numbers that an option may take.
struct Range {
  double least;
  double below;
  std::string_view description;
};

inline constexpr Range kPositive{std::numeric_limits<double>::denorm_min(),
                                 std::numeric_limits<double>::infinity(), "a number above 0"};
inline constexpr Range kFraction{0, 1, "a number from 0 to below 1"};

// Hands out the user's KEY=VALUE pairs, checked and typed. It remembers which were asked for, so
// that any other can be reported as unknown. Keys are string literals.
class Options {
 public:
  // `owner` is what messages call the thing that takes them.
  Options(std::string owner, ScalarMap values)
      : owner_(std::move(owner)), values_(std::move(values)) {}

  Result<std::optional<size_t>> Count(std::string_view key, size_t least = 1,
                                      size_t most = kMaxCount);
  Result<std::optional<double>> Number(std::string_view key, const Range& range);
  Result<bool> Switch(std::string_view key);
  std::optional<std::string> Text(std::string_view key);

  Status CheckNoneUnknown() const;

 private:
  const Scalar* Find(std::string_view key);
  Error Wrong(std::string_view key, std::string_view expected) const;

  std::string owner_;
  ScalarMap values_;
  std::vector<std::string_view> known_;
};

}  // namespace fedagg

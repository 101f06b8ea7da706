#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

namespace fedagg {

// Arbitrary bytes, which need not be valid text.
struct Blob {
  std::string bytes;
  bool operator==(const Blob&) const = default;
};

// A metric with several values, such as an accuracy for each class.
using Numbers = std::vector<double>;

// The value of one property, metric or configuration entry. uint64_t is used only for numbers that
// are too large for int64_t.
using Scalar = std::variant<bool, int64_t, uint64_t, double, std::string, Blob, Numbers>;
using ScalarMap = std::map<std::string, Scalar, std::less<>>;

// The name of the property that holds a client's token. No other property is a secret.
inline constexpr const char* kTokenProperty = "fedagg_token";

// These return the value if it is a finite number. They return nothing for a boolean, text, a list,
// NaN or an infinity.
std::optional<double> AsNumber(const Scalar& scalar);
std::optional<double> FindNumber(const ScalarMap& map, std::string_view key);

// Formats a value for people to read. The text cannot be parsed back.
std::string ToString(const Scalar& scalar);

}  // namespace fedagg

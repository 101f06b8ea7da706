#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

namespace fedagg {

// Bytes that need not be text.
struct Blob {
  std::string bytes;
  bool operator==(const Blob&) const = default;
};

// A metric with several values, such as an accuracy for each class.
using Numbers = std::vector<double>;

// One property, metric or configuration value. uint64_t is only for what int64_t cannot hold.
using Scalar = std::variant<bool, int64_t, uint64_t, double, std::string, Blob, Numbers>;
using ScalarMap = std::map<std::string, Scalar, std::less<>>;

// The one property that is a credential.
inline constexpr const char* kTokenProperty = "fedagg_token";

// The value of a finite number. Booleans, text, NaN and infinities have none.
std::optional<double> AsNumber(const Scalar& scalar);
std::optional<double> FindNumber(const ScalarMap& map, std::string_view key);

// For people to read; not reversible.
std::string ToString(const Scalar& scalar);

}  // namespace fedagg

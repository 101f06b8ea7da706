#include "core/base/scalar.h"

#include <fmt/core.h>
#include <fmt/ranges.h>

#include <cmath>

#include "core/base/overloaded.h"

namespace fedagg {

std::optional<double> AsNumber(const Scalar& scalar) {
  if (const auto* value = std::get_if<int64_t>(&scalar)) return static_cast<double>(*value);
  if (const auto* value = std::get_if<uint64_t>(&scalar)) return static_cast<double>(*value);
  if (const auto* value = std::get_if<double>(&scalar); value && std::isfinite(*value)) {
    return *value;
  }
  return std::nullopt;
}

std::optional<double> FindNumber(const ScalarMap& map, std::string_view key) {
  const auto entry = map.find(key);
  return entry == map.end() ? std::nullopt : AsNumber(entry->second);
}

std::string ToString(const Scalar& scalar) {
  return std::visit(
      Overloaded{[](const Blob& blob) { return fmt::format("<{} bytes>", blob.bytes.size()); },
                 [](const Numbers& list) { return fmt::format("[{}]", fmt::join(list, ", ")); },
                 [](const auto& value) { return fmt::format("{}", value); }},
      scalar);
}

}  // namespace fedagg

#include "core/aggregate/options.h"

#include <algorithm>

#include "core/text/text.h"

namespace fedagg {

Result<std::optional<size_t>> Options::Count(std::string_view key, size_t min, size_t max) {
  const Scalar* value = Find(key);
  if (value == nullptr) return std::nullopt;
  const auto count = AsNumber(*value) ? ParseNumber<size_t>(ToString(*value)) : std::nullopt;
  if (count && *count >= min && *count <= max) return count;
  return InvalidValue(key, fmt::format("a whole number from {} to {}", min, max));
}

Result<std::optional<double>> Options::Number(std::string_view key, const Range& range) {
  const Scalar* value = Find(key);
  if (value == nullptr) return std::nullopt;
  const std::optional<double> number = AsNumber(*value);
  if (number && *number >= range.min && *number < range.below) return number;
  return InvalidValue(key, range.description);
}

Result<bool> Options::Switch(std::string_view key) {
  const Scalar* value = Find(key);
  if (value == nullptr) return false;
  if (const auto* on = std::get_if<bool>(value)) return *on;
  return InvalidValue(key, "true or false");
}

std::optional<std::string> Options::Text(std::string_view key) {
  const Scalar* value = Find(key);
  return value == nullptr ? std::nullopt : std::optional(ToString(*value));
}

Status Options::CheckNoneUnknown() const {
  for (const auto& [key, value] : values_) {
    if (std::ranges::count(known_, key) > 0) continue;
    if (known_.empty()) return Fail("{} takes no options, but got '{}'", owner_, key);
    return Fail("{} has no option '{}'; the nearest is '{}'", owner_, key,
                ClosestMatch(key, known_));
  }
  return {};
}

const Scalar* Options::Find(std::string_view key) {
  known_.push_back(key);
  const auto option = values_.find(key);
  return option == values_.end() ? nullptr : &option->second;
}

Error Options::InvalidValue(std::string_view key, std::string_view expected) const {
  return Fail("option {} of {} must be {}, not '{}'", key, owner_, expected,
              ToString(values_.find(key)->second));
}

}  // namespace fedagg

#include "core/aggregate/rule_options.h"

#include <algorithm>

#include "core/base/text.h"

namespace fedagg {

Result<size_t> RuleOptions::RequiredByzantine() const {
  if (spec_.byzantine) return *spec_.byzantine;
  return Fail("{} needs --byzantine F, the most clients that may be faulty", rule());
}

Result<std::optional<size_t>> RuleOptions::Count(std::string_view key) {
  const Scalar* value = Find(key);
  if (value == nullptr) return std::nullopt;
  const auto* count = std::get_if<int64_t>(value);
  if (count == nullptr || *count < 1) return WrongType(key, "a whole number from 1");
  return static_cast<size_t>(*count);
}

Result<std::optional<double>> RuleOptions::Number(std::string_view key) {
  const Scalar* value = Find(key);
  if (value == nullptr) return std::nullopt;
  if (const auto number = AsNumber(*value)) return number;
  return WrongType(key, "a number");
}

Result<bool> RuleOptions::Switch(std::string_view key) {
  const Scalar* value = Find(key);
  if (value == nullptr) return false;
  if (const auto* on = std::get_if<bool>(value)) return *on;
  return WrongType(key, "true or false");
}

Status RuleOptions::CheckNoneUnknown() const {
  for (const auto& [key, value] : spec_.options) {
    if (std::ranges::count(known_, key) > 0) continue;
    if (known_.empty()) return Fail("{} takes no options, but got '{}'", rule(), key);
    return Fail("{} has no option '{}'; the nearest is '{}'", rule(), key, Nearest(key, known_));
  }
  return {};
}

const Scalar* RuleOptions::Find(std::string_view key) {
  known_.push_back(key);
  const auto option = spec_.options.find(key);
  return option == spec_.options.end() ? nullptr : &option->second;
}

Error RuleOptions::WrongType(std::string_view key, std::string_view expected) const {
  return Fail("option {} of {} must be {}, not '{}'", key, rule(), expected,
              ToString(spec_.options.find(key)->second));
}

}  // namespace fedagg

#include "server/coordinator/selection.h"

#include <algorithm>
#include <utility>

namespace fedagg {

bool IsStronger(std::string_view name, const ScalarMap& properties, std::string_view other_name,
                const ScalarMap& other_properties) {
  for (const std::string_view key : kStrengthKeys) {
    const auto own = FindNumber(properties, key);
    const auto other = FindNumber(other_properties, key);
    if (own != other) return own > other;
  }
  return name < other_name;
}

std::vector<std::string> ChooseAtRandom(std::vector<std::string> names, size_t count,
                                        const Random& random) {
  if (count < names.size()) {
    std::vector<std::pair<uint64_t, std::string>> lots;
    for (std::string& name : names) {
      const uint64_t lot = random.Fork(name).Next();
      lots.emplace_back(lot, std::move(name));
    }
    std::ranges::nth_element(lots, lots.begin() + static_cast<ptrdiff_t>(count));
    names.resize(count);
    for (size_t i = 0; i < count; ++i) names[i] = std::move(lots[i].second);
  }
  std::ranges::sort(names);
  return names;
}

}  // namespace fedagg

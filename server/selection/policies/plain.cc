// The policies that learn nothing.

#include <functional>

#include "server/selection/least.h"
#include "server/selection/policies.h"

namespace fedagg {
namespace {

template <typename KeyOf>
std::vector<Pick> PickLeast(Pool pool, size_t count, std::string_view reason, KeyOf key_of) {
  std::vector<std::pair<decltype(key_of(*pool.front())), size_t>> order;
  order.reserve(pool.size());
  for (size_t i = 0; i < pool.size(); ++i) order.emplace_back(key_of(*pool[i]), i);
  KeepLeast(order, count);
  std::vector<Pick> picks;
  picks.reserve(count);
  for (const auto& [key, i] : order) picks.push_back({pool[i], reason});
  return picks;
}

}  // namespace

std::vector<Pick> PickAtRandom(Pool pool, size_t count, const SelectionRequest& occasion) {
  return PickLeast(pool, count, "drawn at random",
                   [&](const Candidate& one) { return one.Lot(occasion.random).Next(); });
}

std::vector<Pick> PickStrongest(Pool pool, size_t count, const SelectionRequest&) {
  return PickLeast(pool, count, "among the strongest", [](const Candidate& one) {
    auto weakness = one.profile->strength;
    std::ranges::transform(weakness, weakness.begin(), std::negate());
    return weakness;
  });
}

}  // namespace fedagg

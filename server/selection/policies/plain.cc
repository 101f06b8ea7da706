// The policies that use no statistics from earlier rounds.

#include <functional>

#include "server/selection/policies.h"
#include "server/selection/smallest.h"

namespace fedagg {
namespace {

template <typename KeyOf>
std::vector<Pick> PickSmallest(Pool pool, size_t count, std::string_view reason, KeyOf key_of) {
  std::vector<std::pair<decltype(key_of(*pool.front())), size_t>> order;
  order.reserve(pool.size());
  for (size_t i = 0; i < pool.size(); ++i) order.emplace_back(key_of(*pool[i]), i);
  KeepSmallest(order, count);
  std::vector<Pick> picks;
  picks.reserve(count);
  for (const auto& [key, i] : order) picks.push_back({pool[i], reason});
  return picks;
}

}  // namespace

std::vector<Pick> PickAtRandom(Pool pool, size_t count, const SelectionRequest& request) {
  return PickSmallest(pool, count, "drawn at random", [&](const Candidate& candidate) {
    return candidate.RandomFor(request.random).Next();
  });
}

std::vector<Pick> PickStrongest(Pool pool, size_t count, const SelectionRequest&) {
  return PickSmallest(pool, count, "among the strongest", [](const Candidate& candidate) {
    auto negated = candidate.profile->strength;
    std::ranges::transform(negated, negated.begin(), std::negate());
    return negated;
  });
}

}  // namespace fedagg

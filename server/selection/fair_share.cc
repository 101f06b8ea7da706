#include "server/selection/fair_share.h"

#include <tuple>

#include "server/selection/least.h"

namespace fedagg {
namespace {

constexpr double kRounding = 1e-6;

size_t PlacesToReserve(const SelectionPlan& plan, const SelectionRequest& occasion) {
  const auto owed_after = [&](size_t updates) {
    return -CreditAfter(occasion.fair_credit, updates, 0, plan) - kRounding;
  };
  if (plan.fair_share == 0 || occasion.is_retry || owed_after(occasion.updates) <= 0) return 0;
  const auto spare_among = [&](size_t places) {
    return places - std::min(places, occasion.quorum);
  };
  const auto places_for = [](double updates) { return static_cast<size_t>(std::ceil(updates)); };
  // While it waits for those, the round accepts whoever else answers.
  const size_t invited = plan.Invitations(occasion.updates);
  const size_t own_part = places_for(plan.fair_share * static_cast<double>(invited) - kRounding);
  // Neither old debts nor a batch take more than the round can do without.
  const size_t most = std::max(own_part, spare_among(invited));
  const size_t batch = std::min(occasion.updates / 2, spare_among(occasion.updates));
  return std::max(batch, places_for(std::min(owed_after(invited), static_cast<double>(most))));
}

}  // namespace

std::vector<Pick> PickRarelyHeard(Pool pool, std::span<const Candidate> everyone,
                                  const SelectionPlan& plan, const SelectionRequest& occasion) {
  const size_t places = PlacesToReserve(plan, occasion);
  if (places == 0) return {};
  uint64_t clients = 0;
  uint64_t updates = 0;
  for (const Candidate& one : everyone) {
    if (!one.eligible) continue;
    ++clients;
    updates += one.track.used;
  }
  const Random random = occasion.random.Fork(uint64_t{0});
  std::vector<std::tuple<uint64_t, uint64_t, const Candidate*>> queue;
  for (const Candidate* one : pool) {
    if (one->track.used * clients > updates) continue;
    queue.emplace_back(one->track.last_used, one->Lot(random).Next(), one);
  }
  KeepLeast(queue, places);
  std::vector<Pick> picks;
  picks.reserve(queue.size());
  for (const auto& [last, lot, one] : queue) picks.push_back({one, "rarely heard"});
  return picks;
}

double CreditAfter(double credit, size_t updates, size_t reserved, const SelectionPlan& plan) {
  return credit + static_cast<double>(reserved) - plan.fair_share * static_cast<double>(updates);
}

}  // namespace fedagg

#include "server/selection/fair_share.h"

#include <tuple>

#include "server/selection/smallest.h"

namespace fedagg {
namespace {

constexpr double kEpsilon = 1e-6;

size_t PlacesToReserve(const SelectionPlan& plan, const SelectionRequest& request) {
  const auto owed_after = [&](size_t updates) {
    return -CreditAfter(request.fair_credit, updates, 0, plan) - kEpsilon;
  };
  if (plan.fair_share == 0 || request.is_retry || owed_after(request.updates) <= 0) return 0;
  const auto spare_among = [&](size_t places) { return places - std::min(places, request.quorum); };
  const auto places_for = [](double updates) { return static_cast<size_t>(std::ceil(updates)); };
  // While the round waits for reserved clients, it accepts all other answers too. So compute the
  // share from all invited clients.
  const size_t invited = plan.Invitations(request.updates);
  const size_t share_of_round =
      places_for(plan.fair_share * static_cast<double>(invited) - kEpsilon);
  // Places that catch up on earlier rounds, or that fill a batch, must not be needed for the
  // quorum.
  const size_t max_places = std::max(share_of_round, spare_among(invited));
  const size_t batch = std::min(request.updates / 2, spare_among(request.updates));
  return std::max(batch,
                  places_for(std::min(owed_after(invited), static_cast<double>(max_places))));
}

}  // namespace

std::vector<Pick> PickRarelyHeard(Pool pool, std::span<const Candidate> candidates,
                                  const SelectionPlan& plan, const SelectionRequest& request) {
  const size_t places = PlacesToReserve(plan, request);
  if (places == 0) return {};
  uint64_t clients = 0;
  uint64_t updates = 0;
  for (const Candidate& candidate : candidates) {
    if (!candidate.eligible) continue;
    ++clients;
    updates += candidate.stats.used;
  }
  const Random random = request.random.Fork(uint64_t{0});
  std::vector<std::tuple<uint64_t, uint64_t, const Candidate*>> queue;
  for (const Candidate* candidate : pool) {
    if (candidate->stats.used * clients > updates) continue;
    queue.emplace_back(candidate->stats.last_used, candidate->RandomFor(random).Next(), candidate);
  }
  KeepSmallest(queue, places);
  std::vector<Pick> picks;
  picks.reserve(queue.size());
  for (const auto& [last, draw, candidate] : queue) picks.push_back({candidate, "rarely heard"});
  return picks;
}

double CreditAfter(double credit, size_t updates, size_t reserved, const SelectionPlan& plan) {
  return credit + static_cast<double>(reserved) - plan.fair_share * static_cast<double>(updates);
}

}  // namespace fedagg

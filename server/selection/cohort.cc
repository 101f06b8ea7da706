#include "server/selection/cohort.h"

#include <algorithm>

#include "server/selection/fair_share.h"
#include "server/selection/policies.h"

namespace fedagg {
namespace {

struct PolicyEntry {
  std::vector<Pick> (*pick)(Pool, size_t, const SelectionRequest&);
  std::string_view why_not;  // The reason to record for a client that the policy does not choose.
};

// The entries have the same order as the values of Policy.
constexpr auto kPolicies =
    std::to_array<PolicyEntry>({{PickAtRandom, "not drawn"},
                                {PickStrongest, "others are stronger"},
                                {PickFastest, "slower, or not drawn"},
                                {PickByOort, "of less utility, or not drawn"}});

constexpr uint64_t kMaxDoublings = 6;

// Without a back-off, a policy that ranks clients would choose a broken client for ever. After its
// first failure, a client is skipped for the rest of that round. After more failures in a row, it
// is also skipped for 1, 3, 7, ... more rounds.
bool IsInBackoff(const ClientStats& stats, const SelectionRequest& request) {
  if (!request.uses_failures || stats.failures == 0) return false;
  const uint64_t backoff_rounds = uint64_t{1} << std::min(stats.failures - 1, kMaxDoublings);
  return request.round < stats.last_selected + backoff_rounds;
}

std::vector<Pick> PickUpTo(size_t count, Pool pool, const PolicyEntry& policy,
                           const SelectionRequest& request) {
  if (count == 0) return {};
  if (count < pool.size()) return policy.pick(pool, count, request);
  std::vector<Pick> picks;
  picks.reserve(pool.size());
  for (const Candidate* candidate : pool)
    picks.push_back({candidate, "there was a place for each"});
  return picks;
}

// Groups the candidates' names by reason. It skips the candidates whose reason is empty.
auto NamesByReason(std::span<const Candidate> candidates,
                   std::span<const std::string_view> reasons) {
  constexpr size_t kLookAhead = 16;  // The names are scattered in memory, so prefetch them.
  decltype(Selection::passed_over) groups;
  auto group = groups.end();
  for (size_t i = 0; i < candidates.size(); ++i) {
    if (i + kLookAhead < candidates.size())
      __builtin_prefetch(candidates[i + kLookAhead].name.data());
    if (reasons[i].empty()) continue;
    if (group == groups.end() || group->first != reasons[i]) {
      group = groups.try_emplace(std::string(reasons[i])).first;
    }
    group->second.emplace_back(candidates[i].name);
  }
  return groups;
}

}  // namespace

Selection ChooseCohort(std::span<const Candidate> candidates, const SelectionPlan& plan,
                       const SelectionRequest& request) {
  const PolicyEntry& policy = kPolicies.at(static_cast<size_t>(plan.policy()));
  const bool ranks_clients = plan.policy() != Policy::kRandom;
  std::vector<const Candidate*> preferred;
  std::vector<const Candidate*> in_backoff;
  std::vector<std::string_view> why_not;  // One for each candidate. Empty for a chosen candidate.
  why_not.reserve(candidates.size());
  for (const Candidate& candidate : candidates) {
    if (!candidate.trains) {
      why_not.emplace_back("only evaluates");
    } else if (candidate.presence == Presence::kAway) {
      why_not.emplace_back("not connected");
    } else if (candidate.presence == Presence::kBusy) {
      why_not.emplace_back("busy");
    } else if (!candidate.eligible) {
      why_not.emplace_back(*candidate.profile->unmet);
    } else {
      const bool backs_off = IsInBackoff(candidate.stats, request);
      (backs_off ? in_backoff : preferred).push_back(&candidate);
      why_not.push_back(backs_off && ranks_clients ? "resting after a failure" : policy.why_not);
    }
  }

  Selection selection{.policy = std::string(NameOf(plan.policy()))};
  const auto invite = [&](const std::vector<Pick>& picks, bool reserved) {
    for (const auto& [candidate, reason, score] : picks) {
      why_not[candidate - candidates.data()] = {};
      selection.chosen.emplace(
          candidate->name,
          SelectedClient{std::string(reason), candidate->profile->hardware_class, score, reserved});
    }
  };
  invite(PickRarelyHeard(preferred, candidates, plan, request), true);
  std::erase_if(preferred, [&](const Candidate* candidate) {
    return why_not[candidate - candidates.data()].empty();
  });
  if (!ranks_clients) {
    preferred.insert(preferred.end(), in_backoff.begin(), in_backoff.end());
    std::ranges::inplace_merge(preferred, preferred.end() - std::ssize(in_backoff));
    in_backoff.clear();
  }
  for (const Pool pool : {Pool(preferred), Pool(in_backoff)}) {
    const size_t places = plan.Invitations(request.updates) - selection.chosen.size();
    invite(PickUpTo(places, pool, policy, request), false);
  }

  selection.passed_over = NamesByReason(candidates, why_not);
  return selection;
}

void PassOver(Selection& selection, const std::string& reason,
              const std::function<bool(const std::string&)>& should_drop) {
  std::erase_if(selection.chosen, [&](const auto& entry) {
    if (!should_drop(entry.first)) return false;
    selection.passed_over[reason].push_back(entry.first);
    return true;
  });
}

void ShortenLists(Selection& selection) {
  std::erase_if(selection.passed_over, [&](const auto& entry) {
    if (entry.second.size() <= kMaxPassedOverNames) return false;
    selection.unlisted[entry.first] = entry.second.size();
    return true;
  });
}

}  // namespace fedagg

#include "server/selection/cohort.h"

#include <algorithm>

#include "server/selection/fair_share.h"
#include "server/selection/policies.h"

namespace fedagg {
namespace {

struct Method {
  std::vector<Pick> (*pick)(Pool, size_t, const SelectionRequest&);
  std::string_view why_not;
};

// In the order of Policy.
constexpr auto kMethods = std::to_array<Method>({{PickAtRandom, "not drawn"},
                                                 {PickStrongest, "others are stronger"},
                                                 {PickFastest, "slower, or not drawn"},
                                                 {PickByOort, "of less utility, or not drawn"}});

constexpr uint64_t kMaxDoublings = 6;

// A policy with favourites would otherwise choose a broken one for ever. After a first failure it
// sits out the rest of that round; then one more round, three, seven, and so on.
bool IsResting(const ClientStats& track, const SelectionRequest& occasion) {
  if (!occasion.minds_failures || track.failures == 0) return false;
  const uint64_t rest = uint64_t{1} << std::min(track.failures - 1, kMaxDoublings);
  return occasion.round < track.last_selected + rest;
}

std::vector<Pick> PickUpTo(size_t count, Pool pool, const Method& method,
                           const SelectionRequest& occasion) {
  if (count == 0) return {};
  if (count < pool.size()) return method.pick(pool, count, occasion);
  std::vector<Pick> picks;
  picks.reserve(pool.size());
  for (const Candidate* one : pool) picks.push_back({one, "there was a place for each"});
  return picks;
}

// Leaves out those whose reason is empty.
auto NamesByReason(std::span<const Candidate> everyone, std::span<const std::string_view> reasons) {
  constexpr size_t kLookAhead = 16;  // Names lie all over memory.
  decltype(Selection::passed_over) groups;
  auto group = groups.end();
  for (size_t i = 0; i < everyone.size(); ++i) {
    if (i + kLookAhead < everyone.size()) __builtin_prefetch(everyone[i + kLookAhead].name.data());
    if (reasons[i].empty()) continue;
    if (group == groups.end() || group->first != reasons[i]) {
      group = groups.try_emplace(std::string(reasons[i])).first;
    }
    group->second.emplace_back(everyone[i].name);
  }
  return groups;
}

}  // namespace

Selection ChooseCohort(std::span<const Candidate> everyone, const SelectionPlan& plan,
                       const SelectionRequest& occasion) {
  const Method& method = kMethods.at(static_cast<size_t>(plan.policy()));
  const bool has_favourites = plan.policy() != Policy::kRandom;
  std::vector<const Candidate*> fresh;
  std::vector<const Candidate*> resting;
  std::vector<std::string_view> why_not;  // Empty once it is chosen.
  why_not.reserve(everyone.size());
  for (const Candidate& one : everyone) {
    if (!one.trains) {
      why_not.emplace_back("only evaluates");
    } else if (one.presence == Presence::kAway) {
      why_not.emplace_back("not connected");
    } else if (one.presence == Presence::kBusy) {
      why_not.emplace_back("busy");
    } else if (!one.eligible) {
      why_not.emplace_back(*one.profile->unmet);
    } else {
      const bool rests = IsResting(one.track, occasion);
      (rests ? resting : fresh).push_back(&one);
      why_not.push_back(rests && has_favourites ? "resting after a failure" : method.why_not);
    }
  }

  Selection selection{.policy = std::string(NameOf(plan.policy()))};
  const auto invite = [&](const std::vector<Pick>& picks, bool reserved) {
    for (const auto& [one, reason, score] : picks) {
      why_not[one - everyone.data()] = {};
      selection.chosen.emplace(
          one->name,
          SelectedClient{std::string(reason), one->profile->hardware_class, score, reserved});
    }
  };
  invite(PickRarelyHeard(fresh, everyone, plan, occasion), true);
  std::erase_if(fresh,
                [&](const Candidate* one) { return why_not[one - everyone.data()].empty(); });
  if (!has_favourites) {
    fresh.insert(fresh.end(), resting.begin(), resting.end());
    std::ranges::inplace_merge(fresh, fresh.end() - std::ssize(resting));
    resting.clear();
  }
  for (const Pool pool : {Pool(fresh), Pool(resting)}) {
    const size_t places = plan.Invitations(occasion.updates) - selection.chosen.size();
    invite(PickUpTo(places, pool, method, occasion), false);
  }

  selection.passed_over = NamesByReason(everyone, why_not);
  return selection;
}

}  // namespace fedagg

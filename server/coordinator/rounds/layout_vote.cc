#include "server/coordinator/rounds/layout_vote.h"

#include <algorithm>
#include <functional>

#include "core/update/summary.h"

namespace fedagg {
namespace {

// Returns null if no layout has more than half of `voters`. This is Boyer and Moore's majority
// vote.
const ModelSummary* FindMajority(const std::map<std::string, LayoutProposal>& proposals,
                                 size_t voters) {
  if (proposals.empty()) return nullptr;
  std::reference_wrapper<const ModelSummary> leader = *proposals.begin()->second.summary;
  const auto agrees = [&](const auto& entry) {
    return CheckSameLayout(leader, *entry.second.summary).ok();
  };
  size_t lead = 0;
  for (const auto& entry : proposals) {
    if (lead == 0) leader = *entry.second.summary;
    lead = agrees(entry) ? lead + 1 : lead - 1;
  }
  const size_t votes = std::ranges::count_if(proposals, agrees);
  return 2 * votes > voters ? &leader.get() : nullptr;
}

}  // namespace

std::vector<Rejection> VoteOnLayout(const TaskResults& fit,
                                    const std::map<std::string, LayoutProposal>& proposals) {
  std::vector<Rejection> rejected;
  const ModelSummary* winner = FindMajority(proposals, fit.accepted.size());
  if (winner == nullptr) {
    for (const auto& [client, proposal] : proposals) {
      rejected.push_back({client, proposal.mismatch.empty()
                                      ? "no layout of tensors has a majority of the updates"
                                      : proposal.mismatch});
    }
    return rejected;
  }
  for (const auto& [client, result] : fit.accepted) {
    const auto proposal = proposals.find(client);
    const Status same = proposal == proposals.end()
                            ? Fail("it has integers where they have floats")
                            : CheckSameLayout(*winner, *proposal->second.summary);
    if (!same.ok())
      rejected.push_back({client, "it differs from most updates: " + same.error().message});
  }
  return rejected;
}

}  // namespace fedagg

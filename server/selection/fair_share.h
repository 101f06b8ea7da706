#pragma once

#include <span>
#include <vector>

#include "server/selection/candidate.h"

// The fair share reserves places in cohorts for clients whose updates are rarely used. The share
// applies to the total of the run, not to each round. Places are reserved ahead of time and in
// batches, because a round waits for its slowest reserved client, and one wait can serve several.
namespace fedagg {

// Picks the clients of `pool` that get a reserved place. A client qualifies if its number of used
// updates is not above the mean of the eligible `candidates`.
std::vector<Pick> PickRarelyHeard(Pool pool, std::span<const Candidate> candidates,
                                  const SelectionPlan& plan, const SelectionRequest& request);

// Returns the fair share's credit after a round that used `updates` updates. `reserved` is how many
// of them came from reserved places.
double CreditAfter(double credit, size_t updates, size_t reserved, const SelectionPlan& plan);

}  // namespace fedagg

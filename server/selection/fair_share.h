#pragma once

#include <span>
#include <vector>

#include "server/selection/candidate.h"

// The share is kept on the run's total, and paid ahead in batches: a round waits for its slowest
// reserved client, so one wait had better serve several.
namespace fedagg {

// Those of `pool` that get a reserved place. `everyone` sets the mean that they must not be above.
std::vector<Pick> PickRarelyHeard(Pool pool, std::span<const Candidate> everyone,
                                  const SelectionPlan& plan, const SelectionRequest& occasion);

// After a round that made a model of `updates`, of which `reserved` came from those places.
double CreditAfter(double credit, size_t updates, size_t reserved, const SelectionPlan& plan);

}  // namespace fedagg

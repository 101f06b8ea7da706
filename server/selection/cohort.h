#pragma once

#include <span>

#include "server/selection/candidate.h"

namespace fedagg {

// Chooses the clients to invite, and gives a reason for each client that is not invited.
// `candidates` must be sorted by name.
Selection ChooseCohort(std::span<const Candidate> candidates, const SelectionPlan& plan,
                       const SelectionRequest& request);

}  // namespace fedagg

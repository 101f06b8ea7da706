#pragma once

#include <span>

#include "server/selection/candidate.h"

namespace fedagg {

// Whom to invite, and why not the rest. `everyone` is sorted by name.
Selection ChooseCohort(std::span<const Candidate> everyone, const SelectionPlan& plan,
                       const SelectionRequest& occasion);

}  // namespace fedagg

#pragma once

#include <vector>

#include "cli/flags.h"
#include "server/coordinator/plan.h"

namespace fedagg::cli {

std::vector<Flag> SelectionFlags(SelectionPlan& plan);

// Fails if they contradict one another, or the rest of the plan.
Status CheckSelection(const RunPlan& plan);

}  // namespace fedagg::cli

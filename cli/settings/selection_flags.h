#pragma once

#include <vector>

#include "cli/flags.h"
#include "server/coordinator/plan.h"

namespace fedagg::cli {

std::vector<Flag> SelectionFlags(SelectionPlan& plan);

}  // namespace fedagg::cli

#pragma once

#include <vector>

#include "cli/flags.h"
#include "server/config/compression_plan.h"

namespace fedagg::cli {

// The flags write to `plan`, which must outlive them.
std::vector<Flag> CompressionFlags(CompressionPlan& plan);

}  // namespace fedagg::cli

#pragma once

#include <memory>
#include <string>
#include <vector>

#include "core/backend/module.h"

namespace fedagg {

// Returns an empty string if there is a GPU with that number, and the build has a CUDA module.
std::string WhyNoGpu(int number);

// Finds the module as the program does. That works because the tests and the program are both one
// folder below the top of the build.
Result<std::unique_ptr<Backend>> OpenRealGpus(const std::vector<int>& devices,
                                              TileLimits limits = {});

}  // namespace fedagg

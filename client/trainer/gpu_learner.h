#pragma once

#include <memory>

#include "core/backend/learner.h"
#include "core/modules/modules.h"

namespace fedagg {

// On the GPU that the probe reports. Null for the CPU, which under kAuto is logged with its cause.
Result<std::unique_ptr<Learner>> ChooseGpuLearner(BackendChoice choice);

// Fails unless `learner` trains and tests on a few made-up examples as the CPU does.
Status CheckAgainstCpu(Learner& learner);

}  // namespace fedagg

#pragma once

#include <memory>

#include "core/backend/learner.h"
#include "core/modules/modules.h"

namespace fedagg {

// Opens a learner on the GPU that the probe reports. Returns null if the CPU is to be used. With
// kAuto, an unusable GPU is not an error: the cause is logged, and the result is null.
Result<std::unique_ptr<Learner>> ChooseGpuLearner(BackendChoice choice);

// Trains and tests on a few synthetic examples. Fails unless the results match the CPU's results.
Status CheckAgainstCpu(Learner& learner);

}  // namespace fedagg

#pragma once

#include <string>
#include <vector>

#include "client/probe/gpu_record.h"
#include "core/base/clock.h"
#include "core/base/result.h"

namespace fedagg::probe {

// Lists the GPUs that the driver at `driver_path` shows under the present environment, in CUDA's
// order. The driver is asked in a child process, which is killed after `patience`. Any thread may
// call this, whatever the program does about SIGCHLD, and whether or not it has started CUDA.
Result<std::vector<GpuRecord>> QueryGpus(const std::string& driver_path, Duration timeout);

}  // namespace fedagg::probe

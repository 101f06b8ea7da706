#pragma once

#include <string>
#include <vector>

#include "client/probe/gpu_record.h"
#include "core/base/clock.h"
#include "core/base/result.h"

namespace fedagg::probe {

// Lists the GPUs that the driver at `driver_path` shows with the current environment variables, in
// CUDA's order. A child process queries the driver, and is killed after `timeout`.
//
// Any thread may call this. It works however the program handles SIGCHLD, and whether or not the
// program has started CUDA.
Result<std::vector<GpuRecord>> QueryGpus(const std::string& driver_path, Duration timeout);

}  // namespace fedagg::probe

#pragma once

#include <cuda_runtime_api.h>

#include <functional>

#include "tests/cuda_sim/simulator.h"

namespace fedagg::sim {

// Runs `thread` for each thread of a grid, and sets CUDA's indices for it. Blocks run one at a
// time, and each warp runs as far as it can before the next one starts.
void RunGrid(const cudaLaunchConfig_t& config, const std::function<void()>& thread,
             const Setup& setup);

}  // namespace fedagg::sim

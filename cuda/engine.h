#pragma once

#include <optional>

#include "cuda/all_reduce.h"
#include "cuda/tile_pipeline.h"

namespace fedagg::cuda {

// What the primitives share. Its parts refer to each other, so it never moves.
struct Engine {
  Status Open(std::span<const int> ordinals, TileLimits limits) {
    FEDAGG_TRY(OpenDevices(ordinals, limits, devices));
    all_reduce.emplace(devices);
    return {};
  }

  Status Run(const Job& job) { return cuda::Run(devices, mirrors, job); }

  Devices devices;
  Mirrors mirrors{devices};
  std::optional<AllReduce> all_reduce;
};

}  // namespace fedagg::cuda

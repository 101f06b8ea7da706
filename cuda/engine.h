#pragma once

#include <optional>

#include "cuda/all_reduce.h"
#include "cuda/host_registry.h"
#include "cuda/mirrors.h"

namespace fedagg::cuda {

// Everything that the back end holds while it is open. Its members refer to each other, so it must
// not be moved.
struct Engine {
  Engine(int first_ordinal, size_t registry_budget) : registry(first_ordinal, registry_budget) {}

  Status Open(std::span<const int> ordinals, TileLimits limits) {
    FEDAGG_TRY(OpenDevices(ordinals, limits, devices));
    all_reduce.emplace(devices);
    return {};
  }

  Devices devices;
  HostRegistry registry;
  Mirrors mirrors{devices, registry};
  std::optional<AllReduce> all_reduce;
};

}  // namespace fedagg::cuda

#pragma once

#include "cli/experiment/cluster.h"
#include "core/base/address.h"

namespace fedagg::cli::experiment {

// Where parties find the aggregator.
struct Entrance {
  // Makes the Service, and a Route if one is called for, and waits for their addresses.
  static Result<Entrance> Open(const Blueprint& trial, Cluster& home, const std::stop_token& stop);

  Address inside;   // From its own cluster.
  Address outside;  // From the others; the same if there are none.
};

Exposure ChooseExposure(const Spec& spec, bool has_routes);

}  // namespace fedagg::cli::experiment

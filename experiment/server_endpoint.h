#pragma once

#include "core/net/address.h"
#include "experiment/cluster.h"

namespace fedagg::experiment {

// Where parties find the aggregator.
struct ServerEndpoint {
  // Makes the Service, and a Route if one is called for, and waits for their addresses.
  static Result<ServerEndpoint> Open(const TrialManifests& trial, Cluster& server_cluster,
                                     const std::stop_token& stop);

  Address inside;   // From its own cluster.
  Address outside;  // From the others; the same if there are none.
};

Exposure ChooseExposure(const Spec& spec, bool has_routes);

}  // namespace fedagg::experiment

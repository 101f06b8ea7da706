#pragma once

#include "core/net/address.h"
#include "experiment/cluster.h"

namespace fedagg::experiment {

// The addresses at which the parties reach the aggregator.
struct ServerEndpoint {
  // Creates the Service, and a Route if one is needed. Waits until they have addresses.
  static Result<ServerEndpoint> Open(const TrialManifests& trial, Cluster& server_cluster,
                                     const std::stop_token& stop);

  Address inside;   // For parties in the aggregator's cluster.
  Address outside;  // For parties in other clusters. The same as `inside` if there are none.
};

// Returns the spec's exposure if it has one. Otherwise a single cluster needs none, and several
// clusters use a Route if there are Routes, or else a NodePort.
Exposure ChooseExposure(const Spec& spec, bool has_routes);

}  // namespace fedagg::experiment

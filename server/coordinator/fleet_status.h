#pragma once

#include <map>
#include <string>
#include <vector>

#include "server/coordinator/client_registry.h"
#include "server/coordinator/snapshot.h"
#include "server/selection/plan.h"

// Describes the clients of a registry, for the log and for status requests.
namespace fedagg {

ClientsByState CountByState(const ClientRegistry& clients);

// The status of each connected client, by name.
std::map<std::string, ClientStatus> ClientStatuses(const ClientRegistry& clients, TimePoint now);

// The table of connected clients that a run shows when it starts.
effect::ShowFleet ListFleet(ClientRegistry& clients);

// One sentence for each property that the plan uses and no client has.
std::vector<std::string> MissingKeyWarnings(const ClientRegistry& clients,
                                            const SelectionPlan& plan);

// Says how many clients there are to choose from, for example "3 connected and 1 free".
std::string DescribeFleet(const ClientRegistry& clients, const SelectionPlan& plan);

}  // namespace fedagg

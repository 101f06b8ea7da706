#pragma once

#include <vector>

#include "server/transport/transport.h"

// To register a transport, add a line with the name of its MakeTransport function.
#define FEDAGG_TRANSPORTS(TRANSPORT) \
  TRANSPORT(MakeGrpcTransport)       \
  TRANSPORT(MakeMqttTransport)       \
  TRANSPORT(MakeSuperNodeTransport)  \
  /* Add new transports above this line. */

namespace fedagg {

#define FEDAGG_DECLARE(function) MakeTransport function;
FEDAGG_TRANSPORTS(FEDAGG_DECLARE)
#undef FEDAGG_DECLARE

// The transports of `fedagg serve`, in the order in which they start.
std::vector<TransportFactory> BuiltInTransports();

}  // namespace fedagg

#pragma once

#include "server/transport/tcp/connection_acceptor.h"
#include "server/transport/transport.h"

// The rules that hold for every port at which clients join.
namespace fedagg {

// A port that other machines can reach needs both TLS and authentication, or else --insecure.
Status CheckExposure(const Address& address, const SecurityOptions& security);

AcceptorLimits AcceptorLimitsFor(Protocol protocol, const TransportContext& context);

}  // namespace fedagg

#pragma once

#include <memory>

#include "server/runtime/transport.h"

namespace grpc {
class Service;
}

namespace fedagg::flower {

// Serves FlowerService/Join on gRPC's callback API, so a client costs no thread. `sink` must
// outlive the server that the service is registered with.
std::unique_ptr<grpc::Service> MakeService(TransportSink& sink, size_t max_message_bytes);

}  // namespace fedagg::flower

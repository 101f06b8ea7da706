#pragma once

#include <memory>

#include "server/transport/grpc/service_context.h"

namespace fedagg::native {

// Serves fedagg.v1.Federation with gRPC's callback API, so a client needs no thread. `context` must
// outlive the service, and the service must outlive the gRPC server.
std::unique_ptr<grpc::Service> MakeService(const ServiceContext& context);

}  // namespace fedagg::native

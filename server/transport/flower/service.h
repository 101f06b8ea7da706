#pragma once

#include <memory>

#include "server/transport/grpc/stream_admission.h"

namespace fedagg::flower {

// Serves FlowerService/Join on gRPC's callback API, so a client costs no thread. `reception` must
// outlive the result, and that the server which it is registered with.
std::unique_ptr<grpc::Service> MakeService(const StreamAdmission& reception);

}  // namespace fedagg::flower

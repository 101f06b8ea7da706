#pragma once

#include "client/client.h"
#include "client/sdk/client_stream.h"

namespace fedagg::sdk {

// Makes a dialer for a direct gRPC connection. It checks the address and reads the credentials.
Result<Dialer> MakeGrpcDialer(const ClientOptions& options);

}  // namespace fedagg::sdk

#pragma once

#include "client/client.h"
#include "client/sdk/client_stream.h"

namespace fedagg::sdk {

// Checks the address and reads the credentials.
Result<Dialer> MakeGrpcDialer(const ClientOptions& options);

}  // namespace fedagg::sdk

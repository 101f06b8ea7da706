#pragma once

#include "client/client.h"
#include "client/sdk/line.h"

namespace fedagg::sdk {

// Checks the address and reads the credentials.
Result<Dialer> MakeGrpcDialer(const ClientOptions& options);

}  // namespace fedagg::sdk

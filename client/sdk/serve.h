#pragma once

#include "client/client.h"
#include "client/sdk/client_stream.h"

namespace fedagg::sdk {

// RunClient, over any kind of line.
Status Serve(const ClientOptions& options, Dialer dial, Client& client);

}  // namespace fedagg::sdk

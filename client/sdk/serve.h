#pragma once

#include "client/client.h"
#include "client/sdk/line.h"

namespace fedagg::sdk {

// RunClient, over any kind of line.
Status Serve(const ClientOptions& options, Dialer dial, Client& client);

}  // namespace fedagg::sdk

#pragma once

#include "client/client.h"
#include "client/sdk/client_stream.h"

namespace fedagg::sdk {

// Does the work of RunClient, over the streams that `dial` makes.
Status Serve(const ClientOptions& options, Dialer dial, Client& client);

}  // namespace fedagg::sdk

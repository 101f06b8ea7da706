#pragma once

#include "client/client.h"
#include "client/sdk/client_stream.h"

namespace fedagg::sdk {

// Lines through a broker and a store. Fails for bad options.
Result<Dialer> MakeMqttDialer(const ClientOptions& options);

}  // namespace fedagg::sdk

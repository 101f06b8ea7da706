#pragma once

#include "client/client.h"
#include "client/sdk/client_stream.h"

namespace fedagg::sdk {

// Makes a dialer whose streams send messages through a broker and models through an object store.
// Fails if the options are invalid.
Result<Dialer> MakeMqttDialer(const ClientOptions& options);

}  // namespace fedagg::sdk

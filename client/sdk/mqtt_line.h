#pragma once

#include "client/client.h"
#include "client/sdk/line.h"

namespace fedagg::sdk {

// Lines through a broker and a store. Fails for bad options.
Result<Dialer> MakeMqttDialer(const ClientOptions& options);

}  // namespace fedagg::sdk

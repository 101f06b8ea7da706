#pragma once

#include "client/client.h"
#include "core/base/address.h"
#include "core/base/clock.h"

namespace fedagg {

// Serves `client` to a server over Flower's stream. Succeeds when the server says the run is over.
Status RunFlowerSession(const Address& server, Duration connect_timeout, Client& client);

}  // namespace fedagg

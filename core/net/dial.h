#pragma once

#include "core/io/file.h"
#include "core/net/address.h"

namespace fedagg {

// Opens a TCP connection, to check a server or to diagnose a failure. Connecting to each of the
// server's addresses, and each later send or receive, times out after two seconds.
Result<Descriptor> Dial(const Address& server);

}  // namespace fedagg

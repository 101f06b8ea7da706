#pragma once

#include "core/io/file.h"
#include "core/net/address.h"

namespace fedagg {

// A TCP connection, to find out how things stand there. No call on it blocks for over two seconds.
Result<Descriptor> Dial(const Address& server);

}  // namespace fedagg

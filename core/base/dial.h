#pragma once

#include "core/base/address.h"
#include "core/base/file.h"

namespace fedagg {

// A TCP connection, to find out how things stand there. No call on it blocks for over two seconds.
Result<Descriptor> Dial(const Address& server);

}  // namespace fedagg

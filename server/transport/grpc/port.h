#pragma once

#include "core/base/address.h"

namespace fedagg {

enum class Reach { kThisMachine, kNetwork };

// Tries the address, to learn who could connect to it or why it cannot be listened on. gRPC tells
// neither, and is content with one of a name's several addresses.
Result<Reach> TryPort(const Address& address);

}  // namespace fedagg

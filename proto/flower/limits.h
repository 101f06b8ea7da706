#pragma once

#include "proto/limits.h"

namespace fedagg::flower {

// Protobuf's own limit, and that of Flower's clients.
inline constexpr size_t kMaxMessageBytes = (size_t{1} << 31) - 1;

}  // namespace fedagg::flower

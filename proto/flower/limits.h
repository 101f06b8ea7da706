#pragma once

#include "proto/limits.h"

namespace fedagg::flower {

// The largest message that Protobuf allows. Flower's clients have the same limit.
inline constexpr size_t kMaxMessageBytes = (size_t{1} << 31) - 1;

}  // namespace fedagg::flower

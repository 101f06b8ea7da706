#pragma once

#include "core/backend/backend.h"

namespace fedagg {

// Gives both back ends the same small inputs, for every dtype and each kind of kernel, and fails if
// any result differs. This detects a GPU that is too old for the module, and a driver or GPU that
// computes wrong results.
Status CheckAgainst(Backend& reference, Backend& candidate);

}  // namespace fedagg

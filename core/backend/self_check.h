#pragma once

#include "core/backend/backend.h"

namespace fedagg {

// Gives both back ends the same small inputs, in every dtype and for each kind of kernel, and fails
// if an answer differs. It finds a card that is too old for the module, and a
// driver or a card that computes wrongly.
Status CheckAgainst(Backend& reference, Backend& candidate);

}  // namespace fedagg

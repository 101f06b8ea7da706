#pragma once

#include <memory>

#include "core/backend/backend.h"

namespace fedagg {

// Uses every core that the process may. Results do not depend on how many that is.
std::unique_ptr<Backend> MakeCpuBackend();

}  // namespace fedagg

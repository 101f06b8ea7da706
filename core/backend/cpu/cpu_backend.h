#pragma once

#include <memory>

#include "core/backend/backend.h"

namespace fedagg {

// The back end uses every core that is available to the process. Its results do not depend on the
// number of cores.
std::unique_ptr<Backend> MakeCpuBackend();

}  // namespace fedagg

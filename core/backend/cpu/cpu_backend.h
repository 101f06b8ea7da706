#pragma once

#include <memory>

#include "core/backend/backend.h"

namespace fedagg {

// The back end uses every core that is available to the process. Its results do not depend on the
// number of cores.
std::unique_ptr<Backend> MakeCpuBackend();

// For benchmarks: makes all SIMD code of this process use one instruction set, such as "AVX2". It
// affects only the back ends that are made afterwards. Fails if the processor lacks that set.
Status UseInstructionSet(std::string_view name);

}  // namespace fedagg

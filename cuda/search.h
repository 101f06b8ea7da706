#pragma once

#include "cuda/engine.h"

namespace fedagg::cuda {

// Implements Accelerator::FindNotFinite.
Result<std::optional<NotFiniteInSegment>> FindNotFinite(Engine& engine, RowSegments segments);

}  // namespace fedagg::cuda

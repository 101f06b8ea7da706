#pragma once

#include "cuda/device.h"

namespace fedagg::cuda {

// Accelerator::MeasureBandwidth. All cards copy at once, and the best of several tries counts.
Result<Bandwidth> MeasureBandwidth(Devices& devices, size_t bytes);

}  // namespace fedagg::cuda

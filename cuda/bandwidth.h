#pragma once

#include "cuda/device.h"

namespace fedagg::cuda {

// Implements Accelerator::MeasureBandwidth. All devices copy at the same time, and the best of
// several tries counts.
Result<Bandwidth> MeasureBandwidth(Devices& devices, size_t bytes);

}  // namespace fedagg::cuda

#pragma once

#include <vector>

#include "cuda/kernels/kernels.h"

namespace fedagg::cuda {

// Encodes the mixes as the table that the mixing kernel reads.
std::vector<std::byte> EncodeMixes(const Mixing& mixing);

// Returns pointers into `table`, which is a device copy of the result of EncodeMixes.
DeviceMixes MixesAt(const std::byte* table, const Mixing& mixing);

}  // namespace fedagg::cuda

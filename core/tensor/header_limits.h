#pragma once

#include "core/json/limits.h"
#include "core/tensor/schema.h"

// Limits on the JSON that describes a model's tensors. Each set of limits allows the largest
// possible schema.
namespace fedagg {

// A tensor's entry needs eight allocations: four keys, a string, two arrays and an object. It has
// six values in addition to its dimensions. The rest of each limit is for the metadata.
inline constexpr JsonLimits kSafetensorsHeaderLimits = {.width = kMaxTensors + 1,
                                                        .entries = (kMaxRank + 8) * kMaxTensors,
                                                        .allocations = 9 * kMaxTensors};

// The limits for a list of tensor names, or for a map from each name to a string.
inline constexpr JsonLimits kTensorListLimits = {
    .width = kMaxTensors, .entries = 2 * kMaxTensors, .allocations = 3 * kMaxTensors};

}  // namespace fedagg

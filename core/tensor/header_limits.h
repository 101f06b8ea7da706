#pragma once

#include "core/json/limits.h"
#include "core/tensor/schema.h"

// Limits on the JSON that describes a model's tensors. Each admits the largest schema.
namespace fedagg {

// A tensor's entry has four keys, a string, two arrays and an object; and beside its dimensions,
// six values. The rest is for the metadata.
inline constexpr JsonLimits kSafetensorsHeaderLimits = {.width = kMaxTensors + 1,
                                                        .entries = (kMaxRank + 8) * kMaxTensors,
                                                        .allocations = 9 * kMaxTensors};

// For a list of tensors' names, or a map from each to a string.
inline constexpr JsonLimits kTensorListLimits = {
    .width = kMaxTensors, .entries = 2 * kMaxTensors, .allocations = 3 * kMaxTensors};

}  // namespace fedagg

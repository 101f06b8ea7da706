#pragma once

#include <filesystem>

#include "core/base/result.h"
#include "core/tensor/model.h"

namespace fedagg {

inline constexpr size_t kMaxSafetensorsHeaderBytes = size_t{32} << 20;

// The format keeps no order of tensors, yet clients match them by position. So the order must be
// in the metadata, or evident: the names are 0, 1, ..., or there is one tensor. Any other file is
// refused, with the fix.
Result<SealedModel> ReadSafetensors(const std::filesystem::path& path);

// Replaces `path` atomically. The metadata records the order, and the round that made the model.
Status WriteSafetensors(const std::filesystem::path& path, const Model& model, uint64_t round);

}  // namespace fedagg

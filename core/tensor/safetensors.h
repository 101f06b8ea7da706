#pragma once

#include <filesystem>

#include "core/base/result.h"
#include "core/tensor/tensor_views.h"

namespace fedagg {

inline constexpr size_t kMaxSafetensorsHeaderBytes = size_t{32} << 20;

bool LooksLikeSafetensors(Bytes file);
Result<TensorViews> ParseSafetensors(Bytes file);

// Fails for a tensor's name that the format cannot hold.
Status CheckSafetensorsNames(const Schema& schema);

// The bytes before the values, for a file that has the tensors in the order of `layout`. It does
// not look at the values.
Result<std::string> SafetensorsHeader(const TensorViews& views, std::span<const size_t> layout);

// Replaces `path` atomically. The metadata records the order of the tensors, if they have one.
Status WriteSafetensors(const std::filesystem::path& path, const TensorViews& views);

// A global model. The format keeps no order of tensors, yet clients match them by position. So the
// order must be in the metadata, or evident: the names are 0, 1, ..., or there is one tensor. Any
// other file is refused, with the fix.
Result<SealedModel> ReadSafetensors(const std::filesystem::path& path);

// The same for a file that is parsed already.
Result<SealedModel> ToModel(const TensorViews& views);

// The metadata also records the round that made the model.
Status WriteSafetensors(const std::filesystem::path& path, const Model& model, uint64_t round);

}  // namespace fedagg

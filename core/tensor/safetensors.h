#pragma once

#include <filesystem>

#include "core/base/result.h"
#include "core/tensor/tensor_views.h"

namespace fedagg {

inline constexpr size_t kMaxSafetensorsHeaderBytes = size_t{32} << 20;

// For a client that takes tensors by position. A file's own order is alphabetical, so saving that
// again would put layer 10 before layer 2.
inline constexpr std::string_view kOrderAdvice =
    "Record the order that the clients use, which only their model knows: "
    "state = {name: tensor.clone() for name, tensor in model.state_dict().items()}; "
    "save_file(state, path, metadata={\"fedagg.order\": json.dumps(list(state))}). "
    "For a PEFT adapter, get_peft_model_state_dict(model) stands for model.state_dict()";

bool LooksLikeSafetensors(Bytes file);
Result<TensorViews> ParseSafetensors(Bytes file);

// Fails for a tensor's name that the format cannot hold.
Status CheckSafetensorsNames(const Schema& schema);

// The bytes before the values, for a file that has the tensors in the order of `layout`. It does
// not look at the values.
Result<std::string> SafetensorsHeader(const TensorViews& views, std::span<const size_t> layout);

// Replaces `path` atomically. The metadata records the order of the tensors, if they have one.
// The format has no complex128, so such a tensor is stored as float64 with a last dimension of 2,
// and the metadata lists its name. A void8 tensor is stored as uint8, and listed in the same way.
Status WriteSafetensors(const std::filesystem::path& path, const TensorViews& views);

// A model whose tensors may be taken by position. The format keeps no order of tensors, so the
// order must be in the metadata, or evident: the names are 0, 1, ..., or there is one tensor. Any
// other file is refused, with the fix.
Result<SealedModel> ReadSafetensors(const std::filesystem::path& path);

// Copies the tensors, with or without an order. It refuses a NaN, but not an infinity.
Result<SealedModel> ToModel(const TensorViews& views);

// The metadata also records the round that made the model.
Status WriteSafetensors(const std::filesystem::path& path, const Model& model, uint64_t round,
                        std::map<std::string, std::string> metadata = {});

}  // namespace fedagg

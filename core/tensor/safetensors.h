#pragma once

#include <filesystem>

#include "core/base/result.h"
#include "core/tensor/tensor_views.h"

namespace fedagg {

inline constexpr size_t kMaxSafetensorsHeaderBytes = size_t{32} << 20;

// The advice for a file without a recorded order, when a client matches tensors by position. The
// file's own order is alphabetical, so recording that order would put layer 10 before layer 2.
inline constexpr std::string_view kOrderAdvice =
    "Record the order that the clients use, which only their model knows: "
    "state = {name: tensor.clone() for name, tensor in model.state_dict().items()}; "
    "save_file(state, path, metadata={\"fedagg.order\": json.dumps(list(state))}). "
    "For a PEFT adapter, get_peft_model_state_dict(model) stands for model.state_dict()";

bool LooksLikeSafetensors(Bytes file);
// The result points into `file`, which must outlive it.
Result<TensorViews> ParseSafetensors(Bytes file);

// Fails if the format cannot hold the name of a tensor.
Status CheckSafetensorsNames(const Schema& schema);

// Returns the bytes before the values, for a file that stores the tensors in the order of `layout`.
// It does not read the values.
Result<std::string> SafetensorsHeader(const TensorViews& views, std::span<const size_t> layout);

// Replaces `path` atomically. The metadata records the order of the tensors, if they have an order.
// The format has no complex128, so such a tensor is stored as float64 with a last dimension of 2,
// and the metadata lists its name. A void8 tensor is stored as uint8, and is listed in the same
// way.
Status WriteSafetensors(const std::filesystem::path& path, const TensorViews& views);

// Reads a model whose tensors can be matched by position. The format itself keeps no order. So the
// metadata must record the order, or the names must be 0, 1, and so on, or there must be only one
// tensor. For any other file, the error explains how to record the order.
Result<SealedModel> ReadSafetensors(const std::filesystem::path& path);

// Copies the tensors into a new model, whether or not they have an order. It refuses NaN, but
// allows infinities.
Result<SealedModel> ToModel(const TensorViews& views);

// Like the WriteSafetensors above. The metadata also records the round that produced the model.
Status WriteSafetensors(const std::filesystem::path& path, const Model& model, uint64_t round,
                        std::map<std::string, std::string> metadata = {});

}  // namespace fedagg

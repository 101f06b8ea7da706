#pragma once

#include <filesystem>

#include "core/tensor/tensor_views.h"

// NumPy's files: .npy, which holds one array, and .npz, a zip archive of those.
namespace fedagg {

inline constexpr std::string_view kPickleAdvice =
    "a pickle, which could run any code, so fedagg does not read it. If you trust it, convert it "
    "with safetensors.torch.save_file(torch.load(path), \"model.safetensors\")";

// The tensors of an npy or npz file, from the arrays' headers alone. No value is read or inflated.
// An npy file's one tensor is called "0".
Result<std::shared_ptr<const Schema>> ReadNumpySchema(Bytes file);

// The values of a file for which ReadNumpySchema gave `schema`.
Result<TensorViews> ReadNumpyValues(Bytes file, std::shared_ptr<const Schema> schema);

// Each replaces `path` atomically. For .npy there must be one tensor.
Status WriteNpy(const std::filesystem::path& path, const TensorViews& tensors);
Status WriteNpz(const std::filesystem::path& path, const TensorViews& tensors, bool compress);

}  // namespace fedagg

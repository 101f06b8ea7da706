#pragma once

#include <filesystem>

#include "core/tensor/tensor_views.h"

// NumPy's file formats. An .npy file holds one array, and an .npz file is a zip archive of .npy
// files.
namespace fedagg {

inline constexpr std::string_view kPickleAdvice =
    "a pickle, which could run any code, so fedagg does not read it. If you trust it, convert it "
    "with safetensors.torch.save_file(torch.load(path), \"model.safetensors\")";

// Returns the schema of an npy or npz file. It reads and inflates only the arrays' headers. The
// single tensor of an npy file is called "0".
Result<std::shared_ptr<const Schema>> ReadNumpySchema(Bytes file);

// Reads the file's values. `schema` must be what ReadNumpySchema returned for this file.
Result<TensorViews> ReadNumpyValues(Bytes file, std::shared_ptr<const Schema> schema);

// These replace `path` atomically. WriteNpy needs exactly one tensor.
Status WriteNpy(const std::filesystem::path& path, const TensorViews& tensors);
Status WriteNpz(const std::filesystem::path& path, const TensorViews& tensors, bool compress);

}  // namespace fedagg

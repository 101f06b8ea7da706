#pragma once

#include <filesystem>

#include "core/io/mapped_file.h"
#include "core/tensor/tensor_views.h"

namespace fedagg {

// One saved model: a safetensors, npz or npy file, whatever its name; an index of safetensors
// shards; or a folder as save_pretrained writes it. Its values are not looked at.
struct ModelFile {
  // Inspect, and then Load.
  static Result<ModelFile> Open(const std::filesystem::path& path);

  // Reads only the headers, so that a file which does not fit can be refused before it is inflated.
  // Until Load has succeeded, `tensors.values` may be empty.
  static Result<ModelFile> Inspect(const std::filesystem::path& path);
  Status Load();

  std::filesystem::path path;  // Of the file or the index, also where a folder was given.
  std::vector<MappedFile> mappings;
  TensorViews tensors;
};

// The entries that all of the files have. What only some files say is not true of their union, or
// of their aggregate.
std::map<std::string, std::string> SharedMetadata(std::span<const ModelFile> files);

// Succeeds if the path's ending names a format that can hold the schema, compressed if asked.
Status CheckFormat(const std::filesystem::path& path, const Schema& schema, bool compress);

// Replaces `path` atomically, in the format that its ending names.
Status WriteModelFile(const std::filesystem::path& path, const TensorViews& tensors, bool compress);

}  // namespace fedagg

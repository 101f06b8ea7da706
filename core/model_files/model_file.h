#pragma once

#include <filesystem>

#include "core/io/mapped_file.h"
#include "core/tensor/tensor_views.h"

namespace fedagg {

// One saved model. It may be a safetensors, npz or npy file with any file name, an index of
// safetensors shards, or a folder that save_pretrained wrote. Opening it does not check its values.
struct ModelFile {
  // Calls Inspect, and then Load.
  static Result<ModelFile> Open(const std::filesystem::path& path);

  // Reads only the headers, so that a file with the wrong tensors can be refused before it is
  // inflated. `tensors.values` may be empty until Load has succeeded.
  static Result<ModelFile> Inspect(const std::filesystem::path& path);
  Status Load();

  std::filesystem::path path;  // The path of the file or the index, even if a folder was given.
  std::vector<MappedFile> mappings;
  TensorViews tensors;
};

// Returns the metadata entries that are the same in all of the files. An entry that only some files
// have does not describe the union or the aggregate of the files.
std::map<std::string, std::string> SharedMetadata(std::span<const ModelFile> files);

// Succeeds if the path's extension names a format that can hold the schema, and that can be
// compressed if `compress` is set.
Status CheckFormat(const std::filesystem::path& path, const Schema& schema, bool compress);

// Replaces `path` atomically, in the format that its extension names.
Status WriteModelFile(const std::filesystem::path& path, const TensorViews& tensors, bool compress);

}  // namespace fedagg

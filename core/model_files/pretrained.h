#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "core/base/result.h"

// Model folders in the layout that save_pretrained writes in Transformers and PEFT, and that model
// hubs serve.
namespace fedagg {

inline constexpr const char* kAdapterWeightsFile = "adapter_model.safetensors";

// For a folder, returns the file that holds its weights or the index of its shards. Any other path
// is returned unchanged.
Result<std::filesystem::path> FindWeights(const std::filesystem::path& path);

// Maps each tensor's name to the name of its shard file, which is in the same folder as the index.
using ShardIndex = std::map<std::string, std::string>;
Result<ShardIndex> ReadShardIndex(const std::filesystem::path& path);

// Returns the other files that from_pretrained needs, such as the configuration and the tokenizer.
// The paths are relative to the folder of `weights`. The list is empty unless `weights` has one of
// the standard file names.
Result<std::vector<std::filesystem::path>> FindCompanionFiles(const std::filesystem::path& weights);

}  // namespace fedagg

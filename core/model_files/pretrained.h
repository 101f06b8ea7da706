#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "core/base/result.h"

// The folders that save_pretrained writes, in Transformers and in PEFT, and that hubs serve.
namespace fedagg {

inline constexpr const char* kAdapterWeightsFile = "adapter_model.safetensors";

// For a folder, the file that holds its weights or their index. Any other path is returned as it
// is.
Result<std::filesystem::path> FindWeights(const std::filesystem::path& path);

// For each tensor's name, the name of its file, which lies beside the index.
using ShardIndex = std::map<std::string, std::string>;
Result<ShardIndex> ReadShardIndex(const std::filesystem::path& path);

// The files beside `weights` that from_pretrained needs too, such as the configuration and the
// tokenizer, relative to that folder. There are none unless `weights` has one of the standard
// names.
Result<std::vector<std::filesystem::path>> FindCompanionFiles(const std::filesystem::path& weights);

}  // namespace fedagg

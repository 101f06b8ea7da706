#include "core/model_files/pretrained.h"

#include <fmt/ranges.h>
#include <fnmatch.h>

#include <algorithm>
#include <array>
#include <climits>
#include <nlohmann/json.hpp>

#include "core/io/file.h"
#include "core/io/mapped_file.h"
#include "core/tensor/header_limits.h"
#include "core/tensor/safetensors.h"
#include "core/text/text.h"
#include "core/text/units.h"

namespace fedagg {
namespace {

namespace fs = std::filesystem;

// The first name that exists is used. If a folder has both an adapter and a whole model,
// from_pretrained also chooses the adapter.
constexpr auto kWeightFiles = std::to_array<const char*>(
    {kAdapterWeightsFile, "model.safetensors", "model.safetensors.index.json"});

constexpr auto kPickledWeightFiles = std::to_array<const char*>(
    {"adapter_model.bin", "pytorch_model.bin", "pytorch_model.bin.index.json"});

// Only files with known names count as companions, because the folder may also hold private data.
// The numbered folders are the pooling and dense modules of Sentence Transformers.
constexpr auto kCompanionPatterns = std::to_array<const char*>({"config.json",
                                                                "adapter_config.json",
                                                                "generation_config.json",
                                                                "preprocessor_config.json",
                                                                "processor_config.json",
                                                                "video_preprocessor_config.json",
                                                                "tokenizer_config.json",
                                                                "tokenizer.json",
                                                                "tokenizer.model",
                                                                "vocab.json",
                                                                "vocab.txt",
                                                                "merges.txt",
                                                                "special_tokens_map.json",
                                                                "added_tokens.json",
                                                                "normalizer.json",
                                                                "spiece.model",
                                                                "sentencepiece.bpe.model",
                                                                "source.spm",
                                                                "target.spm",
                                                                "chat_template.json",
                                                                "chat_template.jinja",
                                                                "configuration_*.py",
                                                                "modeling_*.py",
                                                                "tokenization_*.py",
                                                                "modules.json",
                                                                "sentence_bert_config.json",
                                                                "config_sentence_transformers.json",
                                                                "[0-9]_*/config.json",
                                                                "[0-9]_*/model.safetensors"});

bool IsCompanion(const fs::path& relative) {
  return std::ranges::any_of(kCompanionPatterns, [&](const char* pattern) {
    return fnmatch(pattern, relative.c_str(), FNM_PATHNAME) == 0;
  });
}

}  // namespace

Result<fs::path> FindWeights(const fs::path& path) {
  if (std::error_code ignored; !fs::is_directory(path, ignored)) return path;
  for (const char* name : kWeightFiles) {
    if (Exists(path / name)) return path / name;
  }
  for (const char* name : kPickledWeightFiles) {
    if (!Exists(path / name)) continue;
    return Fail(
        "{} holds its weights as {}, a pickle, which could run any code, so fedagg does not read "
        "it. If you trust it, load it with from_pretrained and write it with save_pretrained",
        path.string(), name);
  }
  return Fail("{} is a folder that holds none of {}", path.string(), fmt::join(kWeightFiles, ", "));
}

Result<ShardIndex> ReadShardIndex(const fs::path& path) {
  const MappedFile file = FEDAGG_TRY(MappedFile::Open(path));
  if (file.bytes().size() > kMaxSafetensorsHeaderBytes) {
    return Fail("{} is over the limit of {}", path.string(),
                FormatSize(kMaxSafetensorsHeaderBytes));
  }
  const std::string_view text =
      FEDAGG_TRY(WithinJsonLimits(AsText(file.bytes()), kTensorListLimits).In(path.string()));
  const auto index = nlohmann::json::parse(text, nullptr, false);
  const auto weight_map = index.find("weight_map");
  if (weight_map == index.end() || !weight_map->is_object() || weight_map->empty()) {
    return Fail("{} is no index of shards: it is not JSON with a weight_map", path.string());
  }
  ShardIndex shard_of;
  for (const auto& [name, shard] : weight_map->items()) {
    const std::string* const file_name = shard.get_ptr<const std::string*>();
    if (file_name == nullptr || file_name->size() > NAME_MAX ||
        file_name->find('/') != std::string::npos) {
      return Fail("{}: the shard of '{}' is not a file beside the index", path.string(),
                  Truncate(name, 256));
    }
    shard_of[name] = *file_name;
  }
  return shard_of;
}

Result<std::vector<fs::path>> FindCompanionFiles(const fs::path& weights) {
  std::vector<fs::path> companions;
  if (std::ranges::count(kWeightFiles, weights.filename().string()) == 0) return companions;
  const fs::path folder = weights.has_parent_path() ? weights.parent_path() : ".";
  std::error_code error;
  for (fs::recursive_directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    const fs::path relative = entry->path().lexically_relative(folder);
    if (!IsCompanion(relative / "config.json")) entry.disable_recursion_pending();
    if (IsCompanion(relative) && IsRegularFile(entry->path())) {
      companions.push_back(relative);
    }
  }
  if (error) return Fail("cannot list {}: {}", folder.string(), error.message());
  std::ranges::sort(companions);
  return companions;
}

}  // namespace fedagg

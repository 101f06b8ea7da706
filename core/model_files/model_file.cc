#include "core/model_files/model_file.h"

#include <map>
#include <set>

#include "core/model_files/numpy_files.h"
#include "core/model_files/pretrained.h"
#include "core/tensor/npy.h"
#include "core/tensor/safetensors.h"
#include "core/text/text.h"

namespace fedagg {
namespace {

Result<TensorViews> ParseHeaders(Bytes file) {
  const std::string_view text = AsText(file);
  if (text.starts_with("\x93NUMPY") || text.starts_with("PK\3\4") || text.starts_with("PK\5\6")) {
    return TensorViews{FEDAGG_TRY(ReadNumpySchema(file))};
  }
  if (LooksLikeSafetensors(file)) return ParseSafetensors(file);
  if (text.starts_with("\x80")) return Fail("this is {}", kPickleAdvice);
  return Fail("not a safetensors, npz or npy file");
}

Result<ModelFile> InspectSingle(const std::filesystem::path& path) {
  ModelFile file{path};
  const MappedFile& mapping = file.mappings.emplace_back(FEDAGG_TRY(MappedFile::Open(path)));
  file.tensors = FEDAGG_TRY(ParseHeaders(mapping.bytes()).In(path.string()));
  if (file.tensors.schema->tensors().empty())
    return Fail("{}: the model has no tensors", path.string());
  return file;
}

// The result has the tensors sorted by name, regardless of how they were divided among the shards.
Result<ModelFile> OpenShards(const std::filesystem::path& index) {
  const ShardIndex shard_of = FEDAGG_TRY(ReadShardIndex(index));
  std::set<std::string> file_names;
  for (const auto& [name, file_name] : shard_of) file_names.insert(file_name);

  std::vector<ModelFile> shards;
  std::map<std::string, std::pair<TensorType, Bytes>> tensors;
  for (const std::string& file_name : file_names) {
    const ModelFile& shard =
        shards.emplace_back(FEDAGG_TRY(InspectSingle(index.parent_path() / file_name)));
    if (shard.tensors.values.empty()) {
      return Fail("{}: the shard {} is not a safetensors file", index.string(), file_name);
    }
    for (size_t i = 0; const auto& [name, type] : shard.tensors.schema->tensors()) {
      const auto listed = shard_of.find(name);
      if (listed == shard_of.end() || listed->second != file_name) {
        return Fail("{}: {} holds '{}', which the index does not place there", index.string(),
                    file_name, name);
      }
      tensors[name] = {type, shard.tensors.values[i++]};
    }
  }

  ModelFile whole{.path = index, .tensors = {.metadata = SharedMetadata(shards)}};
  std::vector<TensorSpec> specs;
  for (const auto& [name, file_name] : shard_of) {
    const auto tensor = tensors.find(name);
    if (tensor == tensors.end()) return Fail("{}: {} lacks '{}'", index.string(), file_name, name);
    specs.push_back({name, tensor->second.first});
    whole.tensors.values.push_back(tensor->second.second);
  }
  whole.tensors.schema =
      FEDAGG_TRY(Schema::Make(std::move(specs), TensorOrder::kUnknown).In(index.string()));
  for (ModelFile& shard : shards) {
    std::ranges::move(shard.mappings, std::back_inserter(whole.mappings));
  }
  return whole;
}

}  // namespace

Result<ModelFile> ModelFile::Open(const std::filesystem::path& path) {
  ModelFile file = FEDAGG_TRY(Inspect(path));
  FEDAGG_TRY(file.Load());
  return file;
}

Result<ModelFile> ModelFile::Inspect(const std::filesystem::path& path) {
  const std::filesystem::path weights = FEDAGG_TRY(FindWeights(path));
  return weights.extension() == ".json" ? OpenShards(weights) : InspectSingle(weights);
}

// The values of a safetensors file are used in place, so Inspect has already set them.
Status ModelFile::Load() {
  if (!tensors.values.empty()) return {};
  tensors = FEDAGG_TRY(ReadNumpyValues(mappings.front().bytes(), tensors.schema).In(path.string()));
  return {};
}

std::map<std::string, std::string> SharedMetadata(std::span<const ModelFile> files) {
  auto shared = files.front().tensors.metadata;
  for (const ModelFile& file : files) {
    std::erase_if(shared, [&](const auto& entry) {
      const auto same = file.tensors.metadata.find(entry.first);
      return same == file.tensors.metadata.end() || same->second != entry.second;
    });
  }
  return shared;
}

Status CheckFormat(const std::filesystem::path& path, const Schema& schema, bool compress) {
  const std::filesystem::path extension = path.extension();
  if (extension != ".safetensors" && extension != ".npz" && extension != ".npy") {
    return Fail("{} does not end in .safetensors, .npz or .npy", path.string());
  }
  if (extension == ".safetensors") FEDAGG_TRY(CheckSafetensorsNames(schema));
  for (const TensorSpec& tensor : schema.tensors()) {
    if (extension != ".safetensors") FEDAGG_TRY(CheckNpyHolds(tensor.type));
    if (extension == ".npz" && tensor.name.find('\0') != std::string::npos) {
      return Fail("a .npz file cannot hold a tensor named '{}'", tensor.name);
    }
  }
  if (compress && extension != ".npz") return Fail("only an .npz file can be compressed");
  if (extension == ".npy" && schema.tensors().size() > 1) {
    return Fail("an .npy file holds one tensor, but there are {}: use .npz or .safetensors",
                schema.tensors().size());
  }
  return {};
}

Status WriteModelFile(const std::filesystem::path& path, const TensorViews& tensors,
                      bool compress) {
  FEDAGG_TRY(CheckFormat(path, *tensors.schema, compress));
  if (path.extension() == ".npy") return WriteNpy(path, tensors);
  if (path.extension() == ".npz") return WriteNpz(path, tensors, compress);
  return WriteSafetensors(path, tensors);
}

}  // namespace fedagg

#include "core/tensor/model_file.h"

#include <map>

#include "core/base/text.h"
#include "core/tensor/numpy_files.h"
#include "core/tensor/safetensors.h"

namespace fedagg {
namespace {

Result<TensorViews> Parse(Bytes file) {
  const std::string_view text = AsText(file);
  if (text.starts_with("\x93NUMPY")) return ParseNpy(file);
  if (text.starts_with("PK\3\4") || text.starts_with("PK\5\6")) return ParseNpz(file);
  if (LooksLikeSafetensors(file)) return ParseSafetensors(file);
  if (text.starts_with("\x80")) return Fail("this is {}", kPickleAdvice);
  return Fail("not a safetensors, npz or npy file");
}

std::string OtherSpelling(const std::string& name) {
  constexpr std::string_view kPrefix = "arr_";
  return name.starts_with(kPrefix) ? name.substr(kPrefix.size()) : std::string(kPrefix) + name;
}

}  // namespace

Result<ModelFile> ModelFile::Open(const std::filesystem::path& path) {
  MappedFile mapping = FEDAGG_TRY(MappedFile::Open(path));
  TensorViews tensors = FEDAGG_TRY(Parse(mapping.bytes()).In(path.string()));
  return ModelFile{std::move(mapping), std::move(tensors)};
}

Result<std::vector<const std::byte*>> ModelFile::Find(const Schema& wanted) const {
  const auto own = tensors.schema->tensors();
  std::map<std::string_view, size_t> unclaimed;
  for (size_t i = 0; i < own.size(); ++i) unclaimed[own[i].name] = i;

  std::vector<const std::byte*> starts;
  for (const auto& [name, type] : wanted.tensors()) {
    auto found =
        own.size() == 1 && wanted.tensors().size() == 1 ? unclaimed.begin() : unclaimed.find(name);
    if (found == unclaimed.end()) found = unclaimed.find(OtherSpelling(name));
    if (found == unclaimed.end()) {
      return Fail("tensor '{}': expected {}, got nothing", name, type.ToString());
    }
    if (const TensorType& actual = own[found->second].type; actual != type) {
      return Fail("tensor '{}': expected {}, got {}", name, type.ToString(), actual.ToString());
    }
    starts.push_back(tensors.values[found->second].data());
    unclaimed.erase(found);
  }
  if (unclaimed.empty()) return starts;
  return Fail("expected {}, but there is also '{}'", Counted(starts.size(), "tensor"),
              unclaimed.begin()->first);
}

Status CheckFormat(const std::filesystem::path& path, const Schema& schema, bool compress) {
  const std::filesystem::path ending = path.extension();
  if (ending != ".safetensors" && ending != ".npz" && ending != ".npy") {
    return Fail("{} does not end in .safetensors, .npz or .npy", path.string());
  }
  if (ending == ".safetensors") FEDAGG_TRY(CheckSafetensorsNames(schema));
  for (const TensorSpec& tensor : schema.tensors()) {
    if (ending == ".npz" && tensor.name.find('\0') != std::string::npos) {
      return Fail("a .npz file cannot hold a tensor named '{}'", tensor.name);
    }
  }
  if (compress && ending != ".npz") return Fail("only an .npz file can be compressed");
  if (ending == ".npy" && schema.tensors().size() > 1) {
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

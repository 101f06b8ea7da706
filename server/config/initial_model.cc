#include "server/config/initial_model.h"

#include <algorithm>

#include "core/io/file.h"
#include "core/model_files/model_file.h"
#include "core/model_files/pretrained.h"
#include "core/tensor/safetensors.h"
#include "core/text/text.h"
#include "core/text/units.h"

namespace fedagg {
namespace {

namespace fs = std::filesystem;

constexpr size_t kMaxCompanionBytes = size_t{1} << 30;

// Whether `first` belongs to a later layer than `second`. For example, "h.10.weight" is later than
// "h.2.weight".
bool IsLaterLayer(std::string_view first, std::string_view second) {
  const auto common = static_cast<size_t>(std::ranges::mismatch(first, second).in1 - first.begin());
  const size_t start = first.substr(0, common).rfind('.') + 1;
  const auto layer = [&](std::string_view name) {
    return ParseNumber<size_t>(name.substr(start, name.find('.', start) - start));
  };
  return layer(first) && layer(second) && layer(first) > layer(second);
}

// If a file was loaded and saved again, it may record its tensors in alphabetical order. No real
// model has that order.
bool HasAlphabeticalLayers(const Schema& schema) {
  const auto tensors = schema.tensors();
  return schema.named() && std::ranges::is_sorted(tensors, {}, &TensorSpec::name) &&
         std::ranges::adjacent_find(tensors, IsLaterLayer, &TensorSpec::name) != tensors.end();
}

// If the size cannot be read, the check passes. Reading the file then reports the real cause.
Status CheckCompanionSize(const fs::path& path) {
  std::error_code error;
  if (fs::file_size(path, error) <= kMaxCompanionBytes || error) return {};
  return Fail("{} is over the limit of {}", path.string(), FormatSize(kMaxCompanionBytes));
}

}  // namespace

Result<InitialModel> InitialModel::Read(const fs::path& path) {
  ModelFile file = FEDAGG_TRY(ModelFile::Inspect(path));
  std::shared_ptr<const Schema>& schema = file.tensors.schema;
  FEDAGG_TRY(CheckSafetensorsNames(*schema).In(path.string()));
  std::vector<fs::path> companions = FEDAGG_TRY(FindCompanionFiles(file.path));
  for (const fs::path& name : companions) {
    FEDAGG_TRY(CheckCompanionSize(file.path.parent_path() / name));
  }
  FEDAGG_TRY(file.Load());
  if (HasAlphabeticalLayers(*schema)) {
    schema = FEDAGG_TRY(
        Schema::Make({schema->tensors().begin(), schema->tensors().end()}, TensorOrder::kUnknown));
  }
  InitialModel initial{FEDAGG_TRY(ToModel(file.tensors).In(path.string())),
                       {file.tensors.metadata},
                       file.path.parent_path(),
                       std::move(companions)};
  if (file.path.filename() == kAdapterWeightsFile)
    initial.model_file.second_name = kAdapterWeightsFile;
  // Transformers 4 refuses a file whose metadata names no framework.
  if (!initial.companions.empty()) initial.model_file.metadata.try_emplace("format", "pt");
  return initial;
}

Result<InitialModel> InitialModel::Of(SealedModel model) {
  FEDAGG_TRY(CheckSafetensorsNames(model->schema()).In("--initial-model"));
  return InitialModel{std::move(model)};
}

Status InitialModel::CopyCompanionsTo(const fs::path& run_folder) const {
  const auto occupied = [&](const fs::path& name) {
    return Fail("{} already holds another {}: choose another --out", run_folder.string(),
                name.string());
  };
  if (const std::string& name = model_file.second_name;
      !name.empty() && Exists(run_folder / name)) {
    return occupied(name);
  }
  std::vector<std::string> contents;
  for (const fs::path& name : companions) {
    contents.push_back(FEDAGG_TRY(File::ReadAll(folder / name, kMaxCompanionBytes)));
    if (!Exists(run_folder / name)) continue;
    if (FEDAGG_TRY(File::ReadAll(run_folder / name, kMaxCompanionBytes)) != contents.back())
      return occupied(name);
  }
  for (size_t i = 0; i < companions.size(); ++i) {
    const fs::path target = run_folder / companions[i];
    FEDAGG_TRY(File::CreateFolder(target.parent_path()));
    FEDAGG_TRY(File::Replace(target, contents[i]));
  }
  return {};
}

}  // namespace fedagg

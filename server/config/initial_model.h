#pragma once

#include <filesystem>
#include <vector>

#include "core/tensor/model.h"
#include "server/store/manifest.h"

namespace fedagg {

// What --initial-model names: a file, an index of shards, or a folder that save_pretrained wrote.
struct InitialModel {
  static Result<InitialModel> Read(const std::filesystem::path& path);
  static Result<InitialModel> Of(SealedModel model);

  // Copies the other files of a pretrained folder, so that from_pretrained can load the run's
  // folder. It never replaces a file that has other contents, and it changes nothing unless all
  // files can be copied.
  Status CopyCompanionsTo(const std::filesystem::path& run_folder) const;

  SealedModel model;
  ModelFileOptions model_file;
  std::filesystem::path folder;
  std::vector<std::filesystem::path> companions;  // Those other files, relative to `folder`.
};

}  // namespace fedagg

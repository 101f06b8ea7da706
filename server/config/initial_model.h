#pragma once

#include <filesystem>
#include <vector>

#include "core/tensor/model.h"
#include "server/store/manifest.h"

namespace fedagg {

// What --initial-model names: a file, an index of shards, or a folder that save_pretrained wrote.
struct InitialModel {
  static Result<InitialModel> Read(const std::filesystem::path& path);

  // Copies the companion files, so that from_pretrained can load the run's folder. It replaces no
  // file that differs, and changes nothing unless all can be copied.
  Status CopyCompanionsTo(const std::filesystem::path& run_folder) const;

  SealedModel model;
  Publication publication;
  std::filesystem::path folder;
  std::vector<std::filesystem::path> companions;  // Relative to that folder.
};

}  // namespace fedagg

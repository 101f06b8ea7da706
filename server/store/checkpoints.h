#pragma once

#include <filesystem>
#include <map>
#include <optional>

#include "core/io/mapped_file.h"
#include "core/tensor/tensor_views.h"
#include "server/store/manifest.h"

namespace fedagg {

struct Checkpoint {
  Manifest manifest;
  SealedModel model;
  std::optional<MappedFile> state_file;
  TensorViews state;  // In that file.
};

// The folder of a run's last few checkpoints. Each is named for its round, and is a model, perhaps
// the method's state, and a manifest, which is written last.
class Checkpoints {
 public:
  Checkpoints(std::filesystem::path folder, size_t keep)
      : folder_(std::move(folder)), keep_(keep) {}

  const std::filesystem::path& folder() const { return folder_; }
  std::filesystem::path ModelOf(uint64_t round) const;

  // The newest that is whole, with a warning for each that is not; nothing if there is none at all.
  Result<std::optional<Checkpoint>> LoadNewest() const;

  // Makes `round` the newest. The files of later ones, which must be damaged, are set aside.
  Status Rewind(uint64_t round);

  // `state` is null if the manifest has no digest of one.
  Status Add(const Manifest& manifest, const Model& model, const TensorViews* state);

  // Replaces the manifest of the newest.
  Status Amend(const Manifest& manifest);

  // Removes all but the last few, and the models that those call the best.
  void Prune();

 private:
  std::filesystem::path PathOf(uint64_t round, std::string_view ending) const;
  Result<std::optional<Manifest>> ReadManifest(uint64_t round) const;
  Result<Checkpoint> Load(Manifest manifest) const;

  std::filesystem::path folder_;
  size_t keep_;
  std::map<uint64_t, std::optional<Best>> rounds_;
};

}  // namespace fedagg

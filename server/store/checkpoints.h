#pragma once

#include <filesystem>
#include <map>
#include <optional>

#include "core/io/mapped_file.h"
#include "core/tensor/tensor_views.h"
#include "server/store/file_names.h"
#include "server/store/manifest.h"

namespace fedagg {

// A checkpoint that has been read, and whose checksums match.
struct Checkpoint {
  Manifest manifest;
  SealedModel model;
  std::optional<MappedFile> state_file;
  TensorViews state;  // Points into `state_file`. Empty if the pipeline keeps no state.
};

// The folder that holds a run's last few checkpoints. A checkpoint is a model, the pipeline's state
// if there is any, and a manifest, which is written last. The files are named after the round.
class Checkpoints {
 public:
  // Prune leaves the last `keep` checkpoints.
  Checkpoints(std::filesystem::path folder, size_t keep)
      : folder_(std::move(folder)), keep_(keep) {}

  const std::filesystem::path& folder() const { return folder_; }
  std::filesystem::path ModelOf(uint64_t round) const;

  // Loads the newest checkpoint that is not damaged, and logs a warning for each newer one. Returns
  // nothing if there are no checkpoints. Fails if all are damaged, or at one of a later format.
  Result<std::optional<Checkpoint>> LoadNewest() const;

  // Returns the newest manifest that can be read, if there is one. It opens no model.
  std::optional<Manifest> ReadNewestManifest() const;

  // Makes the checkpoint of `round` the newest. Call it only if all later checkpoints are damaged.
  // Their files are renamed to NAME.damaged.
  Status Rewind(uint64_t round);

  // Writes a checkpoint, and fills in the digests of `manifest`. `state` may be null.
  Status Add(Manifest& manifest, const Model& model, const TensorViews* state);

  // Replaces the manifest of the newest checkpoint.
  Status ReplaceManifest(const Manifest& manifest);

  // Removes the older checkpoints, except for models that a remaining checkpoint names as the best.
  // If a file cannot be removed, the next call tries again.
  void Prune();

 private:
  std::filesystem::path PathOf(uint64_t round, std::string_view suffix) const;
  Result<std::optional<Manifest>> ReadManifest(uint64_t round) const;
  Result<Checkpoint> Load(Manifest manifest) const;

  std::filesystem::path folder_;
  size_t keep_;
  // For the round of each checkpoint, the best model that its manifest names.
  std::map<uint64_t, std::optional<Best>> best_by_round_;
};

}  // namespace fedagg

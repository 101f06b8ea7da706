#include "server/store/checkpoints.h"

#include <algorithm>
#include <future>
#include <vector>

#include "core/io/file.h"
#include "core/log/log.h"
#include "core/tensor/digest.h"
#include "core/tensor/safetensors.h"
#include "core/text/text.h"

namespace fedagg {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kManifestSuffix = ".json";
constexpr std::string_view kModelSuffix = ".model.safetensors";
constexpr std::string_view kStateSuffix = ".state.safetensors";

struct CheckpointFile {
  uint64_t round;
  std::string_view suffix;

  auto operator<=>(const CheckpointFile&) const = default;
};

// Lists the checkpoints' files, oldest round first. A manifest comes before its round's other
// files.
Result<std::vector<CheckpointFile>> ListFiles(const fs::path& folder) {
  std::vector<CheckpointFile> entries;
  std::error_code error;
  for (fs::directory_iterator file(folder, error), end; !error && file != end;
       file.increment(error)) {
    const std::string name = file->path().filename();
    for (const std::string_view suffix : {kManifestSuffix, kModelSuffix, kStateSuffix}) {
      if (!name.ends_with(suffix)) continue;
      const auto round = ParseNumber<uint64_t>(name.substr(0, name.size() - suffix.size()));
      if (round) entries.push_back({*round, suffix});
    }
  }
  if (error && error != std::errc::no_such_file_or_directory) {
    return Fail("cannot list {}: {}", folder.string(), error.message());
  }
  std::ranges::sort(entries);
  return entries;
}

Result<TensorViews> ParseChecked(const MappedFile& file, const fs::path& path, uint64_t digest) {
  TensorViews views = FEDAGG_TRY(ParseSafetensors(file.bytes()).In(path.string()));
  if (Digest(views) != digest) return Fail("{} does not match its checksum", path.string());
  return views;
}

}  // namespace

fs::path Checkpoints::PathOf(uint64_t round, std::string_view suffix) const {
  return folder_ / fmt::format("{:06}{}", round, suffix);
}

fs::path Checkpoints::ModelOf(uint64_t round) const { return PathOf(round, kModelSuffix); }

Result<std::optional<Manifest>> Checkpoints::ReadManifest(uint64_t round) const {
  const fs::path path = PathOf(round, kManifestSuffix);
  const MappedFile file = FEDAGG_TRY(MappedFile::Open(path));
  auto manifest = FEDAGG_TRY(ParseManifest(AsText(file.bytes())).In(path.string()));
  if (manifest && manifest->run_state.round != round) {
    return Fail("{} is that of round {}", path.string(), manifest->run_state.round);
  }
  return manifest;
}

Result<Checkpoint> Checkpoints::Load(Manifest manifest) const {
  const uint64_t round = manifest.run_state.round;
  const MappedFile file = FEDAGG_TRY(MappedFile::Open(ModelOf(round)));
  const TensorViews model = FEDAGG_TRY(ParseChecked(file, ModelOf(round), manifest.model_digest));
  Checkpoint checkpoint{std::move(manifest), FEDAGG_TRY(ToModel(model))};
  if (const auto digest = checkpoint.manifest.state_digest) {
    const fs::path path = PathOf(round, kStateSuffix);
    checkpoint.state_file = FEDAGG_TRY(MappedFile::Open(path));
    checkpoint.state = FEDAGG_TRY(ParseChecked(*checkpoint.state_file, path, *digest));
  }
  return checkpoint;
}

Result<std::optional<Checkpoint>> Checkpoints::LoadNewest() const {
  std::vector<CheckpointFile> entries = FEDAGG_TRY(ListFiles(folder_));
  std::erase_if(entries,
                [](const CheckpointFile& entry) { return entry.suffix != kManifestSuffix; });
  if (entries.empty()) return std::nullopt;
  std::ranges::reverse(entries);
  for (const CheckpointFile& entry : entries) {
    auto manifest = ReadManifest(entry.round);
    if (manifest.ok() && !*manifest) {
      return Fail("a newer fedagg wrote {}", PathOf(entry.round, kManifestSuffix).string());
    }
    auto checkpoint = manifest.ok() ? Load(**std::move(manifest)) : manifest.error();
    if (checkpoint.ok()) return *std::move(checkpoint);
    LogWarning("the checkpoint of round {} cannot be used, so an older one is tried: {}",
               entry.round, checkpoint.error().message);
  }
  return Fail("no checkpoint in {} can be used; --initial-model and another --out start again",
              folder_.string());
}

std::optional<Manifest> Checkpoints::ReadNewestManifest() const {
  auto entries = ListFiles(folder_);
  if (!entries.ok()) return std::nullopt;
  std::ranges::reverse(*entries);
  for (const auto& [round, suffix] : *entries) {
    if (suffix != kManifestSuffix) continue;
    if (auto manifest = ReadManifest(round); manifest.ok() && *manifest)
      return *std::move(manifest);
  }
  return std::nullopt;
}

Status Checkpoints::Rewind(uint64_t round) {
  std::optional<uint64_t> damaged;
  for (const CheckpointFile& entry : FEDAGG_TRY(ListFiles(folder_))) {
    const fs::path path = PathOf(entry.round, entry.suffix);
    if (entry.round <= round && entry.suffix == kManifestSuffix) {
      const auto manifest = ReadManifest(entry.round);
      if (manifest.ok() && *manifest)
        best_by_round_[entry.round] = (*manifest)->run_state.early_stopping.best;
    }
    if (entry.round <= round) continue;
    if (entry.suffix == kManifestSuffix) damaged = entry.round;
    // A file without a manifest was never committed, and a later round will overwrite it.
    if (damaged != entry.round) continue;
    std::error_code error;
    fs::rename(path, path.string() + ".damaged", error);
    if (error) return Fail("cannot set {} aside: {}", path.string(), error.message());
  }
  return {};
}

Status Checkpoints::Add(Manifest& manifest, const Model& model, const TensorViews* state) {
  const uint64_t round = manifest.run_state.round;
  if (best_by_round_.empty()) FEDAGG_TRY(File::CreateFolder(folder_));
  // Writing mostly waits for the disk, so another thread computes the digests meanwhile. If no
  // thread can start, `get` computes them.
  std::future<void> digests = std::async([&] {
    manifest.model_digest = Digest(model);
    if (state != nullptr) manifest.state_digest = Digest(*state);
  });
  FEDAGG_TRY(WriteSafetensors(ModelOf(round), model, round, manifest.model_file.metadata));
  if (state != nullptr) FEDAGG_TRY(WriteSafetensors(PathOf(round, kStateSuffix), *state));
  digests.get();
  return ReplaceManifest(manifest);
}

Status Checkpoints::ReplaceManifest(const Manifest& manifest) {
  FEDAGG_TRY(File::Replace(PathOf(manifest.run_state.round, kManifestSuffix), ToJson(manifest)));
  best_by_round_[manifest.run_state.round] = manifest.run_state.early_stopping.best;
  return {};
}

void Checkpoints::Prune() {
  while (best_by_round_.size() > keep_) best_by_round_.erase(best_by_round_.begin());
  const auto entries = ListFiles(folder_);
  if (!entries.ok()) return;
  for (const auto& [round, suffix] : *entries) {
    const auto names_it_as_best = [best = round](const auto& kept) {
      return kept.second && kept.second->round == best;
    };
    if (round >= best_by_round_.begin()->first) break;
    if (suffix == kModelSuffix && std::ranges::any_of(best_by_round_, names_it_as_best)) continue;
    std::error_code ignored;
    fs::remove(PathOf(round, suffix), ignored);
  }
}

}  // namespace fedagg

#include "server/store/checkpoints.h"

#include <algorithm>
#include <vector>

#include "core/io/file.h"
#include "core/log/log.h"
#include "core/tensor/digest.h"
#include "core/tensor/safetensors.h"
#include "core/text/text.h"

namespace fedagg {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kManifest = ".json";
constexpr std::string_view kModel = ".model.safetensors";
constexpr std::string_view kState = ".state.safetensors";

struct Entry {
  uint64_t round;
  std::string_view ending;

  auto operator<=>(const Entry&) const = default;
};

// Our own files, oldest first, and each round's manifest before its others.
Result<std::vector<Entry>> List(const fs::path& folder) {
  std::vector<Entry> entries;
  std::error_code error;
  for (fs::directory_iterator file(folder, error), end; !error && file != end;
       file.increment(error)) {
    const std::string name = file->path().filename();
    for (const std::string_view ending : {kManifest, kModel, kState}) {
      if (!name.ends_with(ending)) continue;
      const auto round = ParseNumber<uint64_t>(name.substr(0, name.size() - ending.size()));
      if (round) entries.push_back({*round, ending});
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

fs::path Checkpoints::PathOf(uint64_t round, std::string_view ending) const {
  return folder_ / fmt::format("{:06}{}", round, ending);
}

fs::path Checkpoints::ModelOf(uint64_t round) const { return PathOf(round, kModel); }

Result<std::optional<Manifest>> Checkpoints::ReadManifest(uint64_t round) const {
  const fs::path path = PathOf(round, kManifest);
  const MappedFile file = FEDAGG_TRY(MappedFile::Open(path));
  auto manifest = FEDAGG_TRY(ParseManifest(AsText(file.bytes())).In(path.string()));
  if (manifest && manifest->progress.round != round) {
    return Fail("{} is that of round {}", path.string(), manifest->progress.round);
  }
  return manifest;
}

Result<Checkpoint> Checkpoints::Load(Manifest manifest) const {
  const uint64_t round = manifest.progress.round;
  const MappedFile file = FEDAGG_TRY(MappedFile::Open(ModelOf(round)));
  const TensorViews model = FEDAGG_TRY(ParseChecked(file, ModelOf(round), manifest.model_digest));
  Checkpoint checkpoint{std::move(manifest), FEDAGG_TRY(ToModel(model))};
  if (const auto digest = checkpoint.manifest.state_digest) {
    const fs::path path = PathOf(round, kState);
    checkpoint.state_file = FEDAGG_TRY(MappedFile::Open(path));
    checkpoint.state = FEDAGG_TRY(ParseChecked(*checkpoint.state_file, path, *digest));
  }
  return checkpoint;
}

Result<std::optional<Checkpoint>> Checkpoints::LoadNewest() const {
  std::vector<Entry> entries = FEDAGG_TRY(List(folder_));
  std::erase_if(entries, [](const Entry& entry) { return entry.ending != kManifest; });
  if (entries.empty()) return std::nullopt;
  std::ranges::reverse(entries);
  for (const Entry& entry : entries) {
    auto manifest = ReadManifest(entry.round);
    if (manifest.ok() && !*manifest) {
      return Fail("a newer fedagg wrote {}", PathOf(entry.round, kManifest).string());
    }
    auto checkpoint = manifest.ok() ? Load(**std::move(manifest)) : manifest.error();
    if (checkpoint.ok()) return *std::move(checkpoint);
    LogWarning("the checkpoint of round {} cannot be used, so an older one is tried: {}",
               entry.round, checkpoint.error().message);
  }
  return Fail("no checkpoint in {} can be used; --initial-model and another --out start again",
              folder_.string());
}

Status Checkpoints::Rewind(uint64_t round) {
  std::optional<uint64_t> damaged;
  for (const Entry& entry : FEDAGG_TRY(List(folder_))) {
    const fs::path path = PathOf(entry.round, entry.ending);
    if (entry.round <= round && entry.ending == kManifest) {
      const auto manifest = ReadManifest(entry.round);
      if (manifest.ok() && *manifest) rounds_[entry.round] = (*manifest)->progress.standing.best;
    }
    if (entry.round <= round) continue;
    if (entry.ending == kManifest) damaged = entry.round;
    if (damaged != entry.round) continue;  // Never committed, and soon written over.
    std::error_code error;
    fs::rename(path, path.string() + ".damaged", error);
    if (error) return Fail("cannot set {} aside: {}", path.string(), error.message());
  }
  return {};
}

Status Checkpoints::Add(const Manifest& manifest, const Model& model, const TensorViews* state) {
  const uint64_t round = manifest.progress.round;
  if (rounds_.empty()) FEDAGG_TRY(File::CreateFolder(folder_));
  FEDAGG_TRY(WriteSafetensors(ModelOf(round), model, round, manifest.publication.metadata));
  if (state != nullptr) FEDAGG_TRY(WriteSafetensors(PathOf(round, kState), *state));
  return Amend(manifest);
}

Status Checkpoints::Amend(const Manifest& manifest) {
  FEDAGG_TRY(File::Replace(PathOf(manifest.progress.round, kManifest), ToJson(manifest)));
  rounds_[manifest.progress.round] = manifest.progress.standing.best;
  return {};
}

// What cannot be removed now is tried again after the next round.
void Checkpoints::Prune() {
  while (rounds_.size() > keep_) rounds_.erase(rounds_.begin());
  const auto entries = List(folder_);
  if (!entries.ok()) return;
  for (const auto& [round, ending] : *entries) {
    const auto calls_it_best = [best = round](const auto& kept) {
      return kept.second && kept.second->round == best;
    };
    if (round >= rounds_.begin()->first) break;
    if (ending == kModel && std::ranges::any_of(rounds_, calls_it_best)) continue;
    std::error_code ignored;
    fs::remove(PathOf(round, ending), ignored);
  }
}

}  // namespace fedagg

#include "server/runtime/run_folder.h"

#include <unistd.h>

#include "core/tensor/safetensors.h"

namespace fedagg {
namespace {

constexpr const char* kModel = "model.safetensors";
constexpr const char* kRounds = "rounds.jsonl";
constexpr const char* kClients = "clients.json";

}  // namespace

Result<RunFolder> RunFolder::Create(const std::filesystem::path& path) {
  std::error_code error;
  std::filesystem::create_directories(path, error);
  if (error) return Fail("cannot create {}: {}", path.string(), error.message());
  if (access(path.c_str(), W_OK) != 0) {
    return Fail("cannot write to {}: {}", path.string(), ErrnoText());
  }
  File lock = FEDAGG_TRY(File::LockFolder(path));
  for (const char* name : {kModel, kRounds, kClients}) {
    if (!std::filesystem::exists(path / name, error)) continue;
    return Fail("{} already holds {}, which this run would overwrite: choose another --out",
                path.string(), name);
  }
  return RunFolder(path, std::move(lock));
}

Status RunFolder::SaveModel(const Model& model, uint64_t round) const {
  return WriteSafetensors(path_ / kModel, model, round);
}

Status RunFolder::SaveRound(const RoundRecord& record, const RunFacts& facts) const {
  return File::Append(path_ / kRounds, AsBytes(ToJson(record, facts)));
}

Status RunFolder::SaveFleet(const FleetRecord& record, const RunFacts& facts) const {
  const std::string text = ToJson(record, facts);
  const Bytes bytes = AsBytes(text);
  return File::Replace(path_ / kClients, {&bytes, 1});
}

}  // namespace fedagg

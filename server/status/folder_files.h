#pragma once

#include <filesystem>
#include <optional>

#include "core/io/file.h"
#include "server/store/run_folder.h"

// Reading the files of a run folder without its lock.
namespace fedagg {

inline Status CheckIsRunFolder(const std::filesystem::path& folder) {
  for (const char* name : {kSummaryFile, kRoundsFile, kClientsFile}) {
    if (Exists(folder / name)) return {};
  }
  return Fail("{} is not a run folder: {}", folder.string(),
              Exists(folder) ? "it has no run.json or rounds.jsonl" : "it does not exist");
}

// Returns nothing if there is no such file.
template <typename T>
Result<std::optional<T>> ReadIfExists(const std::filesystem::path& path,
                                      Result<T> (*parse)(std::string_view)) {
  constexpr size_t kMaxFileBytes = size_t{1} << 30;
  if (!Exists(path)) return std::nullopt;
  const std::string text = FEDAGG_TRY(File::ReadAll(path, kMaxFileBytes));
  return FEDAGG_TRY(parse(text).In(path.string()));
}

}  // namespace fedagg

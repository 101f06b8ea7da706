#pragma once

#include <filesystem>

#include "core/base/file.h"
#include "core/tensor/model.h"
#include "server/runtime/json.h"

namespace fedagg {

// The files of one run. Each save is on disk when it returns, and a failed one changes nothing.
class RunFolder {
 public:
  // Creates the folder if need be, and locks it. One that holds a run already is refused.
  static Result<RunFolder> Create(const std::filesystem::path& path);

  const std::filesystem::path& path() const { return path_; }

  Status SaveModel(const Model& model, uint64_t round) const;
  Status SaveRound(const RoundRecord& record, const RunFacts& facts) const;
  Status SaveFleet(const FleetRecord& record, const RunFacts& facts) const;

 private:
  RunFolder(std::filesystem::path path, File lock)
      : path_(std::move(path)), lock_(std::move(lock)) {}

  std::filesystem::path path_;
  File lock_;
};

}  // namespace fedagg

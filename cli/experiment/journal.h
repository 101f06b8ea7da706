#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "core/base/log.h"
#include "core/base/result.h"

namespace fedagg::cli::experiment {

// The folder of an experiment's results, and the logs in it.
class Journal {
 public:
  // Makes a new folder in `parent`, called by the name and the time.
  static Result<Journal> Begin(const std::filesystem::path& parent, const std::string& name);

  const std::filesystem::path& folder() const { return folder_; }

  // To the program's log and info.log; an error to error.log too.
  void Write(LogLevel level, std::string_view message) const;

 private:
  Journal(std::filesystem::path folder, std::string name)
      : folder_(std::move(folder)), name_(std::move(name)) {}

  std::filesystem::path folder_;
  std::string name_;
};

}  // namespace fedagg::cli::experiment

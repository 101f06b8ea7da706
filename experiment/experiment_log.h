#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "core/base/result.h"
#include "core/log/log.h"

namespace fedagg::experiment {

// The folder of an experiment's results, and the logs in it.
class ExperimentLog {
 public:
  // Makes a new folder in `parent`, called by the name and the time.
  static Result<ExperimentLog> Begin(const std::filesystem::path& parent, const std::string& name);

  const std::filesystem::path& folder() const { return folder_; }

  // To the program's log and info.log; an error to error.log too.
  void Write(LogLevel level, std::string_view message) const;

 private:
  ExperimentLog(std::filesystem::path folder, std::string name)
      : folder_(std::move(folder)), name_(std::move(name)) {}

  std::filesystem::path folder_;
  std::string name_;
};

}  // namespace fedagg::experiment

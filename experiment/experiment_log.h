#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "core/base/result.h"
#include "core/log/log.h"

namespace fedagg::experiment {

// An experiment's results folder, and the log files in it.
class ExperimentLog {
 public:
  // Makes a new folder in `parent`. The folder's name is `name` followed by the current time.
  static Result<ExperimentLog> Begin(const std::filesystem::path& parent, const std::string& name);

  const std::filesystem::path& folder() const { return folder_; }

  // Writes to the program's log and to info.log. An error also goes to error.log.
  void Write(LogLevel level, std::string_view message) const;

 private:
  ExperimentLog(std::filesystem::path folder, std::string name)
      : folder_(std::move(folder)), name_(std::move(name)) {}

  std::filesystem::path folder_;
  std::string name_;
};

}  // namespace fedagg::experiment

#pragma once

#include <filesystem>
#include <stop_token>
#include <string>
#include <vector>

#include "core/concurrency/sleep.h"

namespace fedagg::experiment {

using Argv = std::vector<std::string>;

// Programs that each read what the one before writes. No shell is involved.
struct ProcessChain {
  // What the last one wrote, unless that goes to `output`. If one fails, the error is the last that
  // it said. All have ended when this returns.
  Result<std::string> Run() const;

  // Up to three times, for work that may be repeated and whose failure would lose something.
  Status RunWithRetries() const;

  // The programs as a command line that a user can paste into a shell.
  std::string ForShell() const;

  std::vector<Argv> programs;
  std::string input;
  std::filesystem::path output;
  Duration timeout = std::chrono::minutes(1);
  std::stop_token stop;
};

// The last that is not blank.
std::string_view LastLine(std::string_view text);

}  // namespace fedagg::experiment

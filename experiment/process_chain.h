#pragma once

#include <filesystem>
#include <stop_token>
#include <string>
#include <vector>

#include "core/concurrency/sleep.h"

namespace fedagg::experiment {

using Argv = std::vector<std::string>;

// A chain of programs, in which each program reads the output of the program before it. No shell is
// used.
struct ProcessChain {
  // Runs the programs, and returns what the last program printed. That is empty if `output` is set.
  // The error gives the last line of standard error of each program that failed. All programs have
  // ended when this returns.
  Result<std::string> Run() const;

  // Makes up to three attempts. Use it for work that is safe to repeat, and whose failure would
  // lose something.
  Status RunWithRetries() const;

  // Returns the programs as a command line that a user can paste into a shell.
  std::string ForShell() const;

  std::vector<Argv> programs;
  // The standard input of the first program.
  std::string input;
  // If set, the last program's output is written to this file.
  std::filesystem::path output;
  Duration timeout = std::chrono::minutes(1);
  std::stop_token stop;
};

// Returns the last line that is not blank.
std::string_view LastLine(std::string_view text);

}  // namespace fedagg::experiment

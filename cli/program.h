#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "cli/command.h"

namespace fedagg::cli {

struct Program {
  std::string summary;
  std::string example;
  std::string_view cuda_module;  // --version reports whether this file is present.
  std::vector<std::unique_ptr<Command> (*)()> commands;
};

// Runs the command that the arguments name, and returns the exit status.
int RunProgram(Program parts, int argc, char** argv);

}  // namespace fedagg::cli

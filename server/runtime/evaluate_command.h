#pragma once

#include <filesystem>
#include <string>

#include "server/config/run_hooks.h"

namespace fedagg {

// Runs the operator's `command` in a shell. The model's path in the run `folder` and the round are
// passed in the environment, and never in the command's text.
ServerEvaluator EvaluateWith(std::string command, std::filesystem::path folder);

}  // namespace fedagg

#pragma once

#include <string>

#include "server/runtime/runtime.h"

namespace fedagg::cli {

// Runs the operator's `command` in a shell. The model and the round are in its environment, and
// never in its text.
Evaluator EvaluateWith(std::string command);

}  // namespace fedagg::cli

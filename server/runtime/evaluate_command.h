#pragma once

#include <filesystem>
#include <functional>
#include <stop_token>
#include <string>

#include "core/base/result.h"
#include "core/base/scalar.h"

namespace fedagg {

// Returns the metrics of a committed model. It must return soon after a stop is requested.
using ServerEvaluator = std::function<Result<ScalarMap>(
    const std::filesystem::path& model, uint64_t round, const std::stop_token& stop)>;

// Runs the operator's `command` in a shell. The model's path and the round are passed in the
// environment, and never in the command's text.
ServerEvaluator EvaluateWith(std::string command);

}  // namespace fedagg

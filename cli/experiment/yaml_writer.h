#pragma once

#include <string>

#include "server/runtime/json_values.h"

namespace fedagg::cli::experiment {

// One YAML document in block style, without a `---`. Strings are quoted, so every reader types
// them alike.
std::string ToYaml(const json::Json& value);

}  // namespace fedagg::cli::experiment

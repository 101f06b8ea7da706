#pragma once

#include <string>

#include "server/store/json_values.h"

namespace fedagg::experiment {

// One YAML document in block style, without a `---`. Strings are quoted, so every reader types
// them alike.
std::string ToYaml(const json::Json& value);

}  // namespace fedagg::experiment

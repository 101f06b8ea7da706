#pragma once

#include <string>

#include "core/json/json.h"

namespace fedagg::experiment {

// Returns one YAML document in block style, without a `---` line. Strings are quoted, so that no
// parser reads a string as another type.
std::string ToYaml(const json::Json& value);

}  // namespace fedagg::experiment

#pragma once

#include <string_view>

#include "core/base/result.h"
#include "core/base/scalar.h"

namespace fedagg {

// Reads the metrics that an --evaluate-command printed. Either all of `output` or its last line
// must be a JSON object whose values are numbers, strings or booleans.
Result<ScalarMap> MetricsFromJson(std::string_view output);

}  // namespace fedagg

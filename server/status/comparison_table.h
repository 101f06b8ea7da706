#pragma once

#include <string>

#include "server/status/comparison.h"

namespace fedagg {

// Formats a comparison for a terminal. Control characters in its text are escaped.
std::string ComparisonTable(const Comparison& comparison);

}  // namespace fedagg

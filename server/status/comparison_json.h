#pragma once

#include <string>

#include "server/status/comparison.h"

namespace fedagg {

// The JSON that page/compare.js draws. Only that script reads it, so it has no version.
std::string ComparisonJson(const Comparison& comparison);

}  // namespace fedagg

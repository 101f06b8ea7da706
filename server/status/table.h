#pragma once

#include <string>
#include <string_view>

#include "core/base/result.h"

namespace fedagg {

// Formats a status document for a terminal. Control characters in its text are escaped.
Result<std::string> StatusTable(std::string_view status);

}  // namespace fedagg

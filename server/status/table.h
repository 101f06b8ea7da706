#pragma once

#include <string>
#include <string_view>

#include "core/base/result.h"

namespace fedagg {

// A status document, for a terminal. Whatever text it holds comes out escaped.
Result<std::string> StatusTable(std::string_view status);

}  // namespace fedagg

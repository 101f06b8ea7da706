#pragma once

#include <string>

namespace fedagg {

// Returns the value of an environment variable, or an empty string if the variable is not set.
std::string Environment(const char* name);

}  // namespace fedagg

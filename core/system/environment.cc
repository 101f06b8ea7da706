#include "core/system/environment.h"

#include <cstdlib>

namespace fedagg {

std::string Environment(const char* name) {
  const char* const value = std::getenv(name);
  return value != nullptr ? value : "";
}

}  // namespace fedagg

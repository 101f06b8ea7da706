#include "core/base/check.h"

#include <cstdio>
#include <cstdlib>

namespace fedagg {

void CheckFailed(const char* condition, const char* file, int line) {
  std::fprintf(stderr, "fedagg: internal error at %s:%d: %s is false\n", file, line, condition);
  std::abort();
}

}  // namespace fedagg

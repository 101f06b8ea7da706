#pragma once

namespace fedagg {

[[noreturn]] void CheckFailed(const char* condition, const char* file, int line);

}  // namespace fedagg

// Aborts if the condition is false, in every build type. Use it only for bugs in fedagg. Anything
// that a peer, a file or a device can cause must be returned as an Error.
#define FEDAGG_CHECK(condition) \
  ((condition) ? void() : ::fedagg::CheckFailed(#condition, __FILE__, __LINE__))
